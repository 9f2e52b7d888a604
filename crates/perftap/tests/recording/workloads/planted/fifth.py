"""The fifth set of held-out services, with one planted bottleneck each. The argument chooses one."""

import base64
import hashlib
import itertools
import os
import queue
import sched
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

results: queue.SimpleQueue[object] = queue.SimpleQueue()
is_warm = threading.Event()


def start(target: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=target, args=arguments, daemon=True).start()


def count_results() -> None:
    for completed in itertools.count(1):
        results.get()
        if completed == 10:
            is_warm.set()


def send_heartbeats() -> None:
    while True:
        time.sleep(0.2)
        os.getloadavg()


def scan_attachment(scanner: socket.socket, attachment: bytes) -> bytes:
    """mail_filter: each attachment goes to a virus scanner, which takes 6 ms to answer."""
    scanner.sendall(attachment)
    return scanner.recv(16)


def receive_mail(messages: queue.Queue[bytes]) -> None:
    while True:
        messages.put(base64.encodebytes(os.urandom(16384)))


def filter_mail(scanner: socket.socket, messages: queue.Queue[bytes]) -> None:
    while True:
        attachment = base64.decodebytes(messages.get())
        results.put((scan_attachment(scanner, attachment), hashlib.sha256(attachment).digest()))


def run_scanner(connection: socket.socket) -> None:
    """A process that is not a descendant. It exits when the connection closes."""
    os.closerange(0, 3)
    while connection.recv(65536):
        time.sleep(0.006)
        connection.sendall(b"OK")


def mail_filter() -> None:
    client, server = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if os.fork() == 0:
        try:
            client.close()
            os.setsid()
            if os.fork() == 0:
                run_scanner(server)
        finally:
            os._exit(0)
    os.wait()
    server.close()
    messages: queue.Queue[bytes] = queue.Queue(8)
    start(receive_mail, messages)
    start(filter_mail, client, messages)


def wait_until_unchanged(path: str) -> None:
    """drop_folder: the files are complete, but each is watched for 30 ms in case it still grows."""
    size = -1
    while size != (size := os.path.getsize(path)):
        time.sleep(0.03)


def import_file(path: str) -> int:
    wait_until_unchanged(path)
    with open(path, encoding="utf-8") as file:
        return sum(len(line.split(",")) for line in file)


def import_backlog() -> None:
    with ThreadPoolExecutor(3) as importers:
        while True:
            for fields in importers.map(import_file, [__file__] * 300):
                results.put(fields)


def drop_folder() -> None:
    start(import_backlog)


def check_certificate(serial: int) -> None:
    """certificate_checks: no bottleneck. A check is due every 70 ms, and takes well under 1 ms."""
    results.put(hashlib.sha256(serial.to_bytes(8) * 8192).digest())


def schedule_checks() -> None:
    scheduler = sched.scheduler()
    first = time.monotonic()
    with ThreadPoolExecutor(2) as checkers:
        for serial in itertools.count():
            scheduler.enterabs(first + serial * 0.07, 0, checkers.submit, (check_certificate, serial))
            scheduler.run()


def certificate_checks() -> None:
    start(schedule_checks)


{case.__name__: case for case in (mail_filter, drop_folder, certificate_checks)}[sys.argv[1]]()
start(count_results)
start(send_heartbeats)
start(socket.create_server(("127.0.0.1", 0)).accept)
is_warm.wait()
print("ready 0", flush=True)
threading.Event().wait()
