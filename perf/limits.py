"""What the disk and the kernel allow a server that does nothing else, in values a second."""

import contextlib
import mmap
import os
import socket
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from ensemble import HOST, results_directory
from loads import Scale

_SECONDS = 1.5
_FLUSH_BYTES = 4 << 20
_FILE_BYTES = 256 << 20
_MESSAGE_BYTES = 1 << 20


def disk(value_bytes: int, servers: int = 3) -> float:
    """Each server overwrites a file and flushes, through the page cache or past it if faster."""
    rates = []
    for flags in (0, os.O_DIRECT):
        with contextlib.suppress(OSError):
            rates.append(_flushed_bytes_a_second(servers, flags))
    return max(rates) / servers / value_bytes


def loopback(value_bytes: int) -> float:
    """A stream for each core carries the values once, and nobody looks at them."""
    with socket.create_server((HOST, 0)) as listener, contextlib.ExitStack() as stack:
        steps = []
        for _ in os.sched_getaffinity(0):
            sender = stack.enter_context(socket.create_connection(listener.getsockname()))
            receiver = stack.enter_context(listener.accept()[0])
            steps += _stream(sender, receiver)
        return _in_parallel(steps) / value_bytes


def _stream(sender: socket.socket, receiver: socket.socket) -> list[Callable[[float], int]]:
    def send(end: float) -> int:
        message = os.urandom(_MESSAGE_BYTES)
        while time.monotonic() < end:
            sender.sendall(message)
        sender.shutdown(socket.SHUT_WR)
        return 0

    def receive(_end: float) -> int:
        buffer = bytearray(_MESSAGE_BYTES)
        return sum(iter(lambda: receiver.recv_into(buffer), 0))

    return [send, receive]


def _flushed_bytes_a_second(writers: int, flags: int) -> float:
    # A mapping is aligned, as O_DIRECT requires.
    block = mmap.mmap(-1, _FLUSH_BYTES)
    block.write(os.urandom(_FLUSH_BYTES))
    offsets = range(0, Scale.size(_FILE_BYTES), _FLUSH_BYTES)

    def writer(path: str, stack: contextlib.ExitStack) -> Callable[[float], int]:
        file = os.open(path, os.O_CREAT | os.O_WRONLY | flags)
        stack.callback(os.close, file)
        for offset in offsets:
            os.pwrite(file, block, offset)
        os.fsync(file)

        def write(end: float) -> int:
            written = 0
            while time.monotonic() < end:
                written += os.pwrite(file, block, written % (len(offsets) * _FLUSH_BYTES))
                os.fdatasync(file)
            return written

        return write

    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=results_directory()))
        return _in_parallel([writer(f"{scratch}/{n}", stack) for n in range(writers)])


def _in_parallel(jobs: list[Callable[[float], int]]) -> float:
    """Each job works until the time that it is given, and returns the bytes that it moved."""
    began = time.monotonic()
    with ThreadPoolExecutor(len(jobs)) as pool:
        moved = sum(pool.map(lambda job: job(began + Scale.seconds(_SECONDS)), jobs))
    return moved / (time.monotonic() - began)
