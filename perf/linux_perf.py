"""Attaches Linux perf to running servers, to count events or to sample their stacks."""

import contextlib
import os
import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ensemble import Failure, Server
from loads import started

_SYSTEM_CALLS = ("io_uring_enter", "epoll_wait", "futex", "write", "pwrite64", "msync", "fdatasync")
KERNEL_EVENTS = {
    "system calls": "raw_syscalls:sys_enter",
    **{f"  {name}": f"syscalls:sys_enter_{name}" for name in _SYSTEM_CALLS},
    "context switches": "context-switches",
    "wake-ups sent": "sched:sched_waking",
    "page faults": "page-faults",
}
# Where Rust's allocator enters mimalloc.
_ALLOCATORS = (
    *("mi_wmalloc_small", "mi_malloc", "mi_malloc_aligned"),
    *("mi_wzalloc_small", "mi_zalloc", "mi_zalloc_aligned"),
    *("mi_realloc", "mi_realloc_aligned"),
)
_HEADING = re.compile(r"(?P<thread>.*?)\s+(?P<pid>\d+)\s*")

# A process, one of its threads, and the functions from the outermost in.
Stack = tuple[int, str, tuple[str, ...]]


def is_countable(event: str) -> bool:
    return (
        subprocess.run(["perf", "stat", "-e", event, "true"], capture_output=True).returncode == 0
    )


@contextlib.contextmanager
def _attached(arguments: list[str], servers: list[Server]) -> Iterator[None]:
    """perf starts its command once it is attached, and ends with it."""
    pids = ",".join(str(server.process.pid) for server in servers)
    with started(["perf", *arguments, "-p", pids, "--", "cat"]) as perf:
        perf.say()
        perf.listen()
        yield
        perf.finish()


@contextlib.contextmanager
def counting(server: Server, events: dict[str, str]) -> Iterator[dict[str, int]]:
    """The counts, by the names in `events`, are there afterwards."""
    counts: dict[str, int] = {}
    file = server.directory / "counts.csv"
    with _attached(["stat", "-x,", f"--output={file}", "-e", ",".join(events.values())], [server]):
        yield counts
    rows = [line.split(",") for line in file.read_text().splitlines() if line[:1] not in ("", "#")]
    for name, (count, *_) in zip(events, rows, strict=True):
        counts[name] = int(count) if count.isdigit() else 0


@contextlib.contextmanager
def allocation_events(program: str) -> Iterator[dict[str, str]]:
    """Probes in the allocator. There are none if the kernel or perf will not place them."""
    events = {}
    with contextlib.ExitStack() as stack:
        for function in _ALLOCATORS:
            event = f"zabra_{os.getpid()}:{function}"
            add = ["perf", "probe", "--quiet", "--exec", program, "--add", f"{event}={function}"]
            if subprocess.run(add, capture_output=True).returncode == 0:
                stack.callback(subprocess.run, ["perf", "probe", "--quiet", "--del", event])
                events[f"calls of {function}"] = event
        yield events


def recording(servers: list[Server], file: Path) -> contextlib.AbstractContextManager[None]:
    # A release build has no frame pointers. Without hardware counters perf samples on cpu-clock.
    options = ["--quiet", "--freq=997", "--call-graph=dwarf,16384", "--mmap-pages=16M"]
    return _attached(["record", *options, "--no-buildid-cache", f"--output={file}"], servers)


def read_stacks(file: Path) -> Counter[Stack]:
    script = ["perf", "script", f"--input={file}", "--fields=comm,pid,ip,sym", "--no-inline"]
    output = subprocess.run(script, capture_output=True, text=True, errors="replace").stdout
    stacks: Counter[Stack] = Counter()
    for sample in output.split("\n\n"):
        heading, *frames = sample.strip("\n").split("\n")
        if frames and (match := _HEADING.fullmatch(heading)):
            # A flame graph's input has semicolons between functions.
            functions = (
                frame.split(maxsplit=1)[-1].replace(";", ",") for frame in reversed(frames)
            )
            stacks[int(match["pid"]), match["thread"].strip(), tuple(functions)] += 1
    if not stacks:
        raise Failure("perf recorded no samples; run as root or lower kernel.perf_event_paranoid")
    return stacks
