"""Builds Zabra, and runs its servers or ZooKeeper's on loopback."""

import contextlib
import functools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import zookeeper

REPOSITORY = Path(__file__).resolve().parent.parent
HOST = "127.0.0.1"
PATIENCE_SECONDS = 120

# The three timings are what both products ship with.
_COMMON_SETTINGS = ("tickTime=2000", "initLimit=10", "syncLimit=5", "maxClientCnxns=0")


@dataclass(frozen=True)
class Product:
    """A server program, and how it is set up."""

    name: str
    command: Callable[[Path], list[str]]
    settings: tuple[str, ...] = ()
    # Seconds of writes after a start, and of each workload before it is measured.
    first_warm_up: float = 0
    warm_up: float = 2


ZABRA = Product("zabra", lambda config: [binary("zabra"), str(config)])
STOCK_ZOOKEEPER = Product(
    "zookeeper",
    lambda config: zookeeper.server_command(config, ["-Xmx1000m"]),
    ("admin.enableServer=false",),
)
TUNED_ZOOKEEPER = Product(
    "zookeeper",
    lambda config: zookeeper.server_command(
        config, ["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-XX:+AlwaysPreTouch"]
    ),
    (
        *STOCK_ZOOKEEPER.settings,
        "commitProcessor.numWorkerThreads=0",
        "commitProcessor.maxCommitBatchSize=1000",
        "nio.numWorkerThreads=0",
        "globalOutstandingLimit=20000",
        "snapCount=2000000",
        "digest.enabled=false",
    ),
    first_warm_up=25,
    warm_up=8,
)


def binary(name: str) -> str:
    return _build()[name]


@functools.cache
def _build() -> dict[str, str]:
    if shutil.which("cargo") is None:
        sys.exit("cargo is not on the PATH; install Rust")
    packages = ["-p", "zabra", "-p", "zabra-bench"]
    command = ["cargo", "build", "--release", *packages, "--message-format=json-render-diagnostics"]
    build = subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE)
    if build.returncode != 0:
        sys.exit("the release build failed")
    messages = map(json.loads, build.stdout.splitlines())
    return {m["target"]["name"]: m["executable"] for m in messages if m.get("executable")}


def results_directory() -> Path:
    """Lies in the build directory, since the temporary one is often in memory."""
    directory = Path(binary("zabra")).parent.parent / "perf"
    directory.mkdir(exist_ok=True)
    return directory


def exit_cleanly_on_signals() -> None:
    """Makes a signal unwind the stack, which stops the servers and removes their files."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))


class Server:
    """One process, started on construction."""

    def __init__(self, product: Product, directory: Path, port: int) -> None:
        self.product, self.directory, self.port = product, directory, port
        self.address = f"{HOST}:{port}"
        self.start()

    def start(self) -> None:
        command = self.product.command(self.directory / "zoo.cfg")
        with open(self.directory / "output.txt", "ab") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def status(self) -> dict[str, str]:
        """The fields of `srvr`, if the server answers."""
        try:
            with socket.create_connection((HOST, self.port), timeout=2) as connection:
                connection.sendall(b"srvr")
                lines = connection.makefile(errors="replace").read().splitlines()
        except OSError:
            return {}
        return dict(line.split(": ", 1) for line in lines if ": " in line)

    def wait_until(self, goal: str, reached: Callable[[], bool], pause: float = 0.05) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not reached():
            if self.process.poll() is not None:
                self._fail(f"exited with status {self.process.returncode}")
            if time.monotonic() > deadline:
                self._fail(f"did not {goal} in {PATIENCE_SECONDS} s")
            time.sleep(pause)

    def wait_for_mode(self) -> None:
        self.wait_until("begin to serve", lambda: "Mode" in self.status())

    def resident_bytes(self) -> int:
        """Counts mapped files too."""
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def _fail(self, what: str) -> NoReturn:
        lines = (self.directory / "output.txt").read_text(errors="replace").splitlines()
        sys.exit("\n".join([f"{self.product.name} on {self.address} {what}:", *lines[-15:]]))


def in_mode(servers: list[Server], mode: str) -> Server:
    for server in servers:
        if server.status().get("Mode") == mode:
            return server
    sys.exit(f"the {servers[0].product.name} ensemble has no {mode}")


@contextlib.contextmanager
def running(product: Product, size: int) -> Iterator[list[Server]]:
    """Serving processes on empty directories. A single one runs standalone."""
    ports = _free_ports(3 * size)
    peers = [f"server.{n + 1}={HOST}:{ports[size + n]}:{ports[2 * size + n]}" for n in range(size)]
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=results_directory()))
        servers = []
        for number, port in enumerate(ports[:size], 1):
            directory = Path(scratch, str(number))
            data = directory / "data"
            data.mkdir(parents=True)
            (data / "myid").write_text(f"{number}\n")
            own = [f"dataDir={data}", f"clientPortAddress={HOST}", f"clientPort={port}"]
            lines = [*own, *_COMMON_SETTINGS, *product.settings, *(peers if size > 1 else [])]
            (directory / "zoo.cfg").write_text("\n".join(lines) + "\n")
            servers.append(Server(product, directory, port))
            stack.callback(servers[-1].kill)
        for server in servers:
            server.wait_for_mode()
        yield servers


def _free_ports(count: int) -> list[int]:
    """Stays below the ephemeral range, where any outgoing connection could take a port first."""
    ports: list[int] = []
    for port in range(10_000 + os.getpid() % 1000 * 20, 32_768):
        with contextlib.suppress(OSError), socket.create_server((HOST, port)):
            ports.append(port)
        if len(ports) == count:
            return ports
    sys.exit(f"there are not {count} free ports below 32768")
