"""The seventh set of held-out services, with one planted bottleneck each. The argument chooses one."""

import copy
import hashlib
import itertools
import os
import queue
import random
import sched
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

Settings = dict[str, dict[str, list[int]]]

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


def apply_overrides(defaults: Settings, host: int) -> Settings:
    """host_settings: all the defaults are copied in depth for each host, to change one value."""
    settings = copy.deepcopy(defaults)
    settings["service-0"]["ports"][0] = host
    return settings


def render_settings(settings: Settings) -> str:
    return "\n".join(f"{name} {values['ports'][0]}" for name, values in settings.items())


def generate_settings() -> None:
    defaults = {f"service-{index}": {"ports": list(range(12))} for index in range(900)}
    for host in itertools.count():
        results.put(len(render_settings(apply_overrides(defaults, host))))


def host_settings() -> None:
    start(generate_settings)


def add_jitter() -> None:
    """asset_scans: three workers sleep 10 to 40 ms before each scan, while the backlog is full."""
    time.sleep(random.uniform(0.01, 0.04))


def scan_asset(asset: int) -> bytes:
    return hashlib.pbkdf2_hmac("sha256", asset.to_bytes(8), b"inventory", 2000)


def run_scan(asset: int, backlog: threading.Semaphore) -> None:
    add_jitter()
    results.put(scan_asset(asset))
    backlog.release()


def submit_scans() -> None:
    pool, backlog = ThreadPoolExecutor(3), threading.Semaphore(20)
    for asset in itertools.count():
        backlog.acquire()
        pool.submit(run_scan, asset, backlog)


def asset_scans() -> None:
    start(submit_scans)


def check_disk_space() -> None:
    """disk_monitor: no bottleneck. A check is due every 80 ms, and takes well under 1 ms."""
    usage = os.statvfs(".")
    results.put(f"{usage.f_bavail} of {usage.f_blocks} blocks are free")


def schedule_checks() -> None:
    scheduler, pool = sched.scheduler(time.monotonic, threading.Event().wait), ThreadPoolExecutor(2)
    for due in itertools.count(time.monotonic(), 0.08):
        scheduler.enterabs(due, 0, pool.submit, (check_disk_space,))
        scheduler.run()


def disk_monitor() -> None:
    start(schedule_checks)


{case.__name__: case for case in (host_settings, asset_scans, disk_monitor)}[sys.argv[1]]()
start(count_results)
start(send_heartbeats)
start(socket.create_server(("127.0.0.1", 0)).accept)
is_warm.wait()
print("ready 0", flush=True)
threading.Event().wait()
