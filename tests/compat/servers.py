"""Throw-away Zabra and ZooKeeper servers on loopback, and where their commands come from."""

import os
import random
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import jvm
import zookeeper

HOST = "127.0.0.1"
# The credentials `super:secret`.
SUPER_DIGEST = "super:lK75jTNcA+U9vtVEw5vB51mj/w4="
START_SECONDS = 90

_SETTINGS = {
    "tickTime": 2000,
    "initLimit": 10,
    "syncLimit": 5,
    "clientPortAddress": HOST,
    "admin.enableServer": "false",
    "4lw.commands.whitelist": "*",
    "extendedTypesEnabled": "true",
    "DigestAuthenticationProvider.superDigest": SUPER_DIGEST,
}


def subject():
    """The kind of server under test: `zabra`, or `zookeeper` to check the tests themselves."""
    return os.environ["COMPAT_SUBJECT"]


def command(kind, config, properties=()):
    if kind == "zookeeper":
        return zookeeper.server_command(config, [*jvm.QUICK, *properties])
    return [os.environ["COMPAT_ZABRA"], str(config), *properties]


def free_ports(count, among=range(10_000, 32_000)):
    """Consecutive unused ports, below those that the kernel gives to outgoing connections."""
    for _ in range(100):
        first = random.choice(among[:-count])
        ports = range(first, first + count)
        if all(map(_is_free, ports)):
            return ports
    raise RuntimeError(f"found no {count} consecutive free ports")


def _is_free(port):
    with socket.socket() as probe:
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


class Server:
    def __init__(self, kind, directory, port, settings, properties=(), host=HOST, launcher=()):
        self.host, self.port = host, port
        self.address = f"{host}:{port}"
        self.log = directory / "log.txt"
        config = directory / "zoo.cfg"
        settings = {**settings, "dataDir": directory / "data", "clientPort": port}
        config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        self._command = [*launcher, *command(kind, config, properties)]
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def ask(self, word, timeout=20):
        """The answer to a four-letter word."""
        with socket.create_connection((self.host, self.port), timeout) as connection:
            connection.sendall(word.encode())
            return b"".join(iter(lambda: connection.recv(65536), b"")).decode()

    def mode(self):
        """`standalone`, `leader` or `follower`; None while the server does not serve."""
        try:
            lines = self.ask("srvr", timeout=2).splitlines()
        except OSError:
            return None
        return next((line[len("Mode: ") :] for line in lines if line.startswith("Mode: ")), None)

    def wait_until_serving(self):
        deadline = time.monotonic() + START_SECONDS
        while self.mode() is None:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{self.address} did not start:\n{self.log.read_text()[-2000:]}")
            time.sleep(0.1)

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def running(kind, size, directory: Path, settings=None, properties=()):
    """Yields `size` fresh servers, once all of them serve."""
    ports = iter(free_ports(3 * size))
    ids = range(1, size + 1)
    settings = {**_SETTINGS, **(settings or {})}
    if size > 1:
        settings |= {f"server.{n}": f"{HOST}:{next(ports)}:{next(ports)}" for n in ids}
    servers = []
    try:
        for n in ids:
            home = directory / f"{kind}-{n}"
            (home / "data").mkdir(parents=True)
            (home / "data" / "myid").write_text(f"{n}\n")
            servers.append(Server(kind, home, next(ports), settings, properties))
        for server in servers:
            server.wait_until_serving()
        yield servers
    finally:
        for server in servers:
            if (status := server.process.poll()) not in (None, -9):
                print(f"{server.address} exited with {status}:\n{server.log.read_text()[-2000:]}")
            server.kill()


def in_mode(servers, mode):
    return next(server for server in servers if server.mode() == mode)


def hosts(servers):
    return ",".join(server.address for server in servers)


def wait_until(condition, seconds=60, pause=0.01):
    """Gives the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(pause)
    return value
