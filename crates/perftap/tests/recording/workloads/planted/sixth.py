"""The sixth set of held-out services, with one planted bottleneck each. The argument chooses one."""

import asyncio
import hashlib
import itertools
import multiprocessing
import multiprocessing.pool
import os
import queue
import socket
import subprocess
import sys
import threading
import time
import zlib
from collections.abc import Callable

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
        time.sleep(0.25)
        os.getloadavg()


def unmask_frame(frame: bytes) -> bytearray:
    """websockets: the event loop removes the mask from each frame one byte at a time."""
    payload = bytearray(frame[4:])
    for index in range(len(payload)):
        payload[index] ^= frame[index & 3]
    return payload


async def receive_frames(frames: asyncio.Queue[bytes]) -> None:
    frame = os.urandom(65536)
    while True:
        await frames.put(frame)


async def handle_frames(frames: asyncio.Queue[bytes]) -> None:
    while True:
        results.put(zlib.adler32(unmask_frame(await frames.get())))


async def serve_connections() -> None:
    async with asyncio.TaskGroup() as tasks:
        for _ in range(4):
            frames: asyncio.Queue[bytes] = asyncio.Queue(2)
            tasks.create_task(receive_frames(frames))
            tasks.create_task(handle_frames(frames))


def websockets() -> None:
    start(asyncio.run, serve_connections())


def wait_for_hook(hook: subprocess.Popen[bytes]) -> int:
    """deploy_hooks: a hook ends in about 1 ms, but its exit status is polled every 40 ms."""
    while True:
        time.sleep(0.04)
        if hook.poll() is not None:
            return hook.returncode


def list_hooks(commands: queue.Queue[list[str]]) -> None:
    for release in itertools.count():
        commands.put(["/bin/true", f"release-{release}"])


def run_hooks(commands: queue.Queue[list[str]]) -> None:
    while True:
        results.put(wait_for_hook(subprocess.Popen(commands.get())))


def deploy_hooks() -> None:
    commands: queue.Queue[list[str]] = queue.Queue(8)
    start(list_hooks, commands)
    start(run_hooks, commands)


def hash_photo(photo: int) -> int:
    return int.from_bytes(hashlib.blake2b(photo.to_bytes(8) * 3000, digest_size=8).digest())


def group_similar(hashes: list[int]) -> int:
    """photo_albums: two processes hash an album's photos, then the parent compares every pair."""
    similar = 0
    for first in hashes:
        for second in hashes:
            if (first ^ second).bit_count() < 12:
                similar += 1
    return similar


def scan_albums(pool: multiprocessing.pool.Pool) -> None:
    for first in itertools.count(step=800):
        results.put(group_similar(pool.map(hash_photo, range(first, first + 800), chunksize=100)))


def photo_albums() -> None:
    # The workers close stderr, or they would report a broken pipe when the parent is killed.
    start(scan_albums, multiprocessing.get_context("fork").Pool(2, os.close, (2,)))


{case.__name__: case for case in (websockets, deploy_hooks, photo_albums)}[sys.argv[1]]()
start(count_results)
start(send_heartbeats)
start(socket.create_server(("127.0.0.1", 0)).accept)
is_warm.wait()
print("ready 0", flush=True)
threading.Event().wait()
