"""Builds Zabra, and runs its servers or ZooKeeper's on loopback."""

import atexit
import base64
import contextlib
import functools
import hashlib
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn, Self

import certificates
import zookeeper

REPOSITORY = Path(__file__).resolve().parent.parent
HOST = "127.0.0.1"
PATIENCE_SECONDS = 300
SUPER_USER = f"super:{secrets.token_hex(16)}"

# The three timings are what both products ship with.
_COMMON_SETTINGS = ("tickTime=2000", "initLimit=10", "syncLimit=5", "maxClientCnxns=0")
_HTTP_LIBRARIES = (
    *(f"jetty9-{part}" for part in ("http", "io", "security", "server", "servlet", "util")),
    *(f"jackson-{part}" for part in ("annotations", "core", "databind")),
    "servlet-api",
)


class Failure(Exception):
    """A server or a program did not do its part, so one measurement is lost."""


@dataclass(frozen=True)
class Product:
    """A server program, and how it is set up."""

    name: str
    settings: tuple[str, ...] = ()
    jvm_options: tuple[str, ...] = ()
    # Seconds of writes after a start, and of each workload before it is first measured.
    first_warm_up: float = 0
    warm_up: float = 2
    # Gives the super user an HTTP port.
    http: bool = False
    # For peers, and for clients on a port of their own.
    tls: bool = False
    # A program that runs Zabra.
    wrapper: tuple[str, ...] = ()

    @property
    def is_zabra(self) -> bool:
        return self.name == "zabra"

    def adding(self, *settings: str) -> Self:
        return replace(self, settings=(*self.settings, *settings))

    def command(self, config: Path) -> list[str]:
        if self.is_zabra:
            return [*self.wrapper, binary("zabra"), str(config)]
        command = zookeeper.server_command(config, self.jvm_options)
        if self.http:
            command[command.index("-cp") + 1] += os.pathsep + _http_classpath()
        return command


def tuned_zookeeper(heap_gigabytes: int = 2) -> Product:
    heap = (f"-Xms{heap_gigabytes}g", f"-Xmx{heap_gigabytes}g")
    return Product(
        "zookeeper",
        (
            "commitProcessor.numWorkerThreads=0",
            "commitProcessor.maxCommitBatchSize=1000",
            "nio.numWorkerThreads=0",
            "globalOutstandingLimit=20000",
            "snapCount=2000000",
            "digest.enabled=false",
        ),
        (*heap, "-XX:+UseParallelGC", "-XX:+AlwaysPreTouch"),
        first_warm_up=25,
        warm_up=8,
    )


ZABRA = Product("zabra")
STOCK_ZOOKEEPER = Product("zookeeper", jvm_options=("-Xmx1000m",))


@functools.cache
def _http_classpath() -> str:
    jars = [Path(f"/usr/share/java/{name}.jar") for name in _HTTP_LIBRARIES]
    if not all(jar.exists() for jar in jars):
        zookeeper.apt_install("libjetty9-java", "libjackson2-databind-java")
    return os.pathsep.join(map(str, jars))


def binary(name: str) -> str:
    """A release build, unless `ZABRA_BINARIES` names a directory of built programs."""
    if directory := os.environ.get("ZABRA_BINARIES"):
        return str(Path(directory, name).absolute())
    return build("--release", "-p", "zabra", "-p", "zabra-bench", "-p", "zabractl")[name]


@functools.cache
def build(*options: str) -> dict[str, str]:
    """Where cargo put each program."""
    if shutil.which("cargo") is None:
        sys.exit("cargo is not on the PATH; install Rust")
    command = ["cargo", "build", *options, "--message-format=json-render-diagnostics"]
    run = subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE)
    if run.returncode != 0:
        sys.exit("the build failed")
    messages = map(json.loads, run.stdout.splitlines())
    return {m["target"]["name"]: m["executable"] for m in messages if m.get("executable")}


def results_directory() -> Path:
    """Lies in the build directory, since the temporary one is often in memory."""
    directory = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "perf"
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def lasting_directory() -> Path:
    """An empty one that is removed when this program ends."""
    directory = tempfile.mkdtemp(dir=results_directory())
    atexit.register(shutil.rmtree, directory)
    return Path(directory)


@functools.cache
def tls_files() -> certificates.Files:
    return certificates.make(lasting_directory(), HOST)


def run_main(main: Callable[[], None]) -> None:
    """Makes a signal unwind the stack, which stops the servers and removes their files."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        main()
    except Failure as failure:
        sys.exit(str(failure))


class Server:
    """One server's files and ports, and its process once it is started."""

    process: subprocess.Popen[bytes]

    def __init__(self, product: Product, directory: Path, ports: Sequence[int]) -> None:
        self.product, self.directory, self.data = product, directory, directory / "data"
        self.port, self.secure_port, self.http_port, self.quorum_port, self.election_port = ports
        self.address = f"{HOST}:{self.port}"

    def configure(self, servers: list[Self]) -> None:
        self.data.mkdir(parents=True)
        (self.data / "myid").write_text(f"{servers.index(self) + 1}\n")
        lines = [f"dataDir={self.data}", f"clientPortAddress={HOST}", f"clientPort={self.port}"]
        lines += [*_COMMON_SETTINGS, *self.product.settings]
        for number, peer in enumerate(servers if len(servers) > 1 else [], 1):
            lines.append(f"server.{number}={HOST}:{peer.quorum_port}:{peer.election_port}")
        if self.product.http:
            digest = base64.b64encode(hashlib.sha1(SUPER_USER.encode()).digest()).decode()
            lines += [f"admin.serverAddress={HOST}", f"admin.serverPort={self.http_port}"]
            lines.append(f"DigestAuthenticationProvider.superDigest=super:{digest}")
        elif not self.product.is_zabra:
            lines.append("admin.enableServer=false")
        if self.product.tls:
            lines += [f"secureClientPortAddress={HOST}", f"secureClientPort={self.secure_port}"]
            lines += tls_files().settings()
        (self.directory / "zoo.cfg").write_text("\n".join(lines) + "\n")

    def start(self) -> None:
        command = self.product.command(self.directory / "zoo.cfg")
        with open(self.directory / "output.txt", "ab") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )

    def kill(self) -> None:
        if hasattr(self, "process"):
            self.process.kill()
            self.process.wait()

    def status(self, timeout: float = 10) -> dict[str, str]:
        """The fields of `srvr`, if the server answers."""
        try:
            with socket.create_connection((HOST, self.port), timeout) as connection:
                connection.sendall(b"srvr")
                lines = connection.makefile(errors="replace").read().splitlines()
        except OSError:
            return {}
        return dict(line.split(": ", 1) for line in lines if ": " in line)

    def wait_until(self, goal: str, reached: Callable[[], bool], pause: float = 0.05) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not reached():
            self.check_alive()
            if time.monotonic() > deadline:
                self._fail(f"did not {goal} in {PATIENCE_SECONDS} s")
            time.sleep(pause)

    def wait_for_mode(self, pause: float = 0.05) -> None:
        # A starting ZooKeeper may neither answer nor close a connection, so each gets little time.
        self.wait_until("begin to serve", lambda: "Mode" in self.status(timeout=0.1), pause)

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            self._fail(f"exited with status {self.process.returncode}")

    def resident_bytes(self, peak: bool = False) -> int:
        """Counts mapped files too."""
        self.check_alive()
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(status.split("VmHWM:" if peak else "VmRSS:")[1].split()[0])

    def cpu_seconds(self) -> tuple[float, float]:
        """In user space and in the kernel."""
        self.check_alive()
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        ticks = os.sysconf("SC_CLK_TCK")
        return int(fields[11]) / ticks, int(fields[12]) / ticks

    def _fail(self, what: str) -> NoReturn:
        lines = (self.directory / "output.txt").read_text(errors="replace").splitlines()
        raise Failure("\n".join([f"{self.product.name} on {self.address} {what}:", *lines[-15:]]))


def in_mode(servers: list[Server], mode: str) -> Server:
    for server in servers:
        if server.status().get("Mode") == mode:
            return server
    raise Failure(f"the {servers[0].product.name} ensemble has no {mode}")


def total_cpu_seconds(servers: list[Server]) -> float:
    return sum(sum(server.cpu_seconds()) for server in servers)


def settle(servers: list[Server]) -> None:
    """Lets snapshots, garbage collection and write-back end, which would slow what runs next."""
    for _ in range(100):
        before = total_cpu_seconds(servers)
        time.sleep(0.1)
        if total_cpu_seconds(servers) - before < 0.025:
            break
    os.sync()


@contextlib.contextmanager
def configured(product: Product, size: int) -> Iterator[list[Server]]:
    """Servers with empty directories, not yet started. A single one is standalone."""
    ports = _free_ports(5 * size)
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=results_directory())))
        servers = [Server(product, scratch / str(n + 1), ports[n::size]) for n in range(size)]
        for server in servers:
            server.configure(servers)
            stack.callback(server.kill)
        yield servers


@contextlib.contextmanager
def running(product: Product, size: int) -> Iterator[list[Server]]:
    with configured(product, size) as servers:
        for server in servers:
            server.start()
        for server in servers:
            server.wait_for_mode()
        yield servers


# Below the ephemeral range, where any outgoing connection could take a port first. None is given
# out twice, since a server that is down for now will want its own again.
_unused_ports = iter(range(10_000 + os.getpid() % 200 * 100, 32_768))


def _free_ports(count: int) -> list[int]:
    ports: list[int] = []
    for port in _unused_ports:
        with contextlib.suppress(OSError), socket.create_server((HOST, port)):
            ports.append(port)
        if len(ports) == count:
            return ports
    sys.exit(f"there are not {count} free ports below 32768")
