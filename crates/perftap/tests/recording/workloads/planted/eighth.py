"""The eighth set of held-out services, with one planted bottleneck each. The argument chooses one."""

import asyncio
import difflib
import fcntl
import hashlib
import itertools
import json
import os
import queue
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

completed = itertools.count(1)
is_warm = threading.Event()


def start(target, *arguments):
    threading.Thread(target=target, args=arguments, daemon=True).start()


def count_result():
    if next(completed) == 40:
        is_warm.set()


def report_metrics(pool):
    while True:
        time.sleep(0.25)
        pool.submit(os.times)


def send_heartbeats(stopped):
    while not stopped.wait(0.15):
        os.getppid()


def suggest_spelling(word, vocabulary):
    """product_search: each search compares its word with the whole vocabulary, on the event loop's thread."""
    return difflib.get_close_matches(word, vocabulary)


def render_results(words):
    return json.dumps([{"title": word, "rank": rank} for word in words for rank in range(20)])


async def serve_searches(vocabulary):
    while True:
        render_results(suggest_spelling("blakc ketle", vocabulary))
        count_result()
        await asyncio.sleep(0)


async def serve_clients():
    colors, products = ["black", "white", "green", "steel", "red"], ["kettle", "toaster", "lamp", "chair", "blanket"]
    vocabulary = [f"{color} {product} {size}" for color in colors for product in products for size in range(30)]
    await asyncio.gather(*(serve_searches(vocabulary) for _ in range(8)))


def product_search():
    start(asyncio.run, serve_clients())


def log_request(log, request, discount):
    """coupon_service: each request is logged in full to a pipe, which stays full because its reader is slow."""
    log.write(json.dumps({"request": request, "discount": discount}) + "\n")
    log.flush()


def run_log_collector(pipe):
    """A process that is not a descendant. It exits when the pipe closes."""
    os.dup2(pipe, 0)
    os.closerange(1, 1024)
    while os.read(0, 4096):
        time.sleep(0.005)


def validate_coupon(request):
    return hashlib.pbkdf2_hmac("sha256", request["coupon"].encode(), b"coupons", 500)[0] % 30


def serve_coupons(log):
    for number in itertools.count():
        request = {"coupon": f"SPRING-{number}", "cookies": "x" * 1900}
        log_request(log, request, validate_coupon(request))
        count_result()


def coupon_service():
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 16 << 10)
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            run_log_collector(reader)
        os._exit(0)
    os.wait()
    os.close(reader)
    start(serve_coupons, os.fdopen(writer, "w"))


def relay_outbox(outbox):
    """outbox_relay: the relay sleeps 30 ms after each batch of ten events, even when the outbox is full."""
    while True:
        for _ in range(min(10, outbox.qsize())):
            publish_event(outbox.get())
        time.sleep(0.03)


def publish_event(event):
    hashlib.pbkdf2_hmac("sha256", event.encode(), b"events", 600)
    count_result()


def record_shipments(outbox):
    for shipment in itertools.count():
        outbox.put(json.dumps({"shipment": shipment, "parcels": list(range(50))}))


def outbox_relay():
    outbox = queue.Queue(50)
    start(record_shipments, outbox)
    start(record_shipments, outbox)
    start(relay_outbox, outbox)


{case.__name__: case for case in (product_search, coupon_service, outbox_relay)}[sys.argv[1]]()
start(report_metrics, ThreadPoolExecutor(2))
start(send_heartbeats, threading.Event())
is_warm.wait()
print("ready 0", flush=True)
threading.Event().wait()
