"""Runs of zabra-bench, and how they are warmed up and measured."""

import contextlib
import json
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ensemble import HOST, Failure, Server, binary, in_mode, settle, tls_files

Figures = dict[str, float]
Report = dict[str, Any]

# The longest that one program may run.
TIMEOUT_SECONDS = 900
# New connections get this, even when the servers know the workload.
_SHORT_WARM_UP = 1


class Scale:
    """Shrinks sizes and times, to try out the scripts. Figures are then worthless."""

    factor = 1.0

    @classmethod
    def size(cls, full: int) -> int:
        return max(1, round(full * cls.factor))

    @classmethod
    def seconds(cls, full: float) -> float:
        return min(full, max(0.5, full * cls.factor))


@dataclass(frozen=True)
class Load:
    """A run against an ensemble that other loads share."""

    # A number in braces is a size, and shrinks with the scale.
    arguments: str
    # None if the run ends by itself.
    seconds: float | None = 3
    through_follower: bool = False
    # Loads of one family run the same code in a server, so only the first has a long warm-up.
    family: str | None = None

    def command(self, servers: list[Server], *options: str) -> list[str]:
        chosen = [in_mode(servers, "follower")] if self.through_follower else servers
        extent = [] if self.seconds is None else [f"--duration={Scale.seconds(self.seconds)}"]
        return bench_command(chosen, self.arguments, *extent, *options)

    def warm_up(self, servers: list[Server], is_first: bool) -> float:
        return Scale.seconds(servers[0].product.warm_up if is_first else _SHORT_WARM_UP)

    def report(self, servers: list[Server], is_first: bool) -> Report:
        warm_up = self.warm_up(servers, is_first)
        if self.seconds is not None:
            return run_json(self.command(servers, f"--warm-up={warm_up}"))
        # Whole runs, so that their nodes are gone again.
        enough = time.monotonic() + 2 * warm_up
        while is_first and warm_up > 0 and time.monotonic() < enough:
            warm_up -= run_json(self.command(servers))["seconds"]
        return run_json(self.command(servers))

    def measure(self, servers: list[Server], is_first: bool) -> Figures:
        return figures_of(self.report(servers, is_first))


def figures_of(report: Report) -> Figures:
    rates = {name: value for name, value in report.items() if name.endswith("per_second")}
    return {**rates, **report["latency_us"], "elapsed": report["seconds"] * 1e6}


def bench_command(servers: Sequence[Server], arguments: str, *options: str) -> list[str]:
    sized = re.sub(r"\{(\d+)\}", lambda size: str(Scale.size(int(size[1]))), arguments)
    command = [binary("zabra-bench"), *sized.split(), *options, "--timeout=60", "--json"]
    if not servers[0].product.tls:
        return [*command, "--server", ",".join(server.address for server in servers)]
    command += ["--tls-ca", str(tls_files().authority), "--tls-cert", str(tls_files().identity)]
    return [*command, "--server", ",".join(f"{HOST}:{server.secure_port}" for server in servers)]


class Program:
    """A child process that is spoken to in lines."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process

    def say(self) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):
            print(file=self.process.stdin, flush=True)

    def listen(self) -> None:
        assert self.process.stdout
        if not self.process.stdout.readline():
            self.finish()

    def finish(self, timeout: float = TIMEOUT_SECONDS) -> str:
        """Waits for the end, and returns the rest of the output."""
        try:
            output, errors = self.process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired as error:
            raise Failure(str(error)) from None
        if self.process.returncode != 0:
            reason = errors.strip()[-1000:] or f"exit status {self.process.returncode}"
            raise Failure(f"{reason}\nfrom: {self.process.args!s:.300}")
        return output

    def report(self, timeout: float = TIMEOUT_SECONDS) -> Report:
        report: Report = json.loads(self.finish(timeout))
        return report


@contextlib.contextmanager
def started(command: list[str], output: int = subprocess.PIPE) -> Iterator[Program]:
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=output, stderr=pipe, text=True)
    try:
        yield Program(process)
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def ready(command: list[str]) -> Iterator[Program]:
    """zabra-bench with its znodes built. `say` starts its load, and a second `say` ends it."""
    with started([*command, "--cue"]) as bench:
        bench.listen()
        yield bench


@contextlib.contextmanager
def cued(load: Load, servers: list[Server]) -> Iterator[Callable[[], Report]]:
    """A call that runs the load with no set-up, warm-up or clean-up, so all its work is counted."""
    cold = [] if load.seconds is None else ["--warm-up=0"]
    with ready(load.command(servers, "--keep", *cold)) as bench:
        settle(servers)
        # The end of its input starts it too.
        yield bench.report


def run_json(command: list[str], timeout: float = TIMEOUT_SECONDS) -> Report:
    with started(command) as program:
        return program.report(timeout)


def run_quietly(command: list[str]) -> None:
    with started(command, subprocess.DEVNULL) as program:
        program.finish()
