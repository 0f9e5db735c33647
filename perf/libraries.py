"""Loads that come from real client libraries. Their programs are in clients/."""

import functools
import sys
from dataclasses import dataclass
from pathlib import Path

import zookeeper
from ensemble import Server, lasting_directory, total_cpu_seconds
from loads import Figures, Load, Scale, run_quietly, started

_CLIENTS = Path(__file__).parent / "clients"
_KAZOO = "kazoo==2.11.0"


@dataclass(frozen=True)
class Library(Load):
    """Its `arguments` are `java` or `kazoo`, then `set` or `get`."""

    def measure(self, servers: list[Server], is_first: bool) -> Figures:
        library, operation = self.arguments.split()
        # The Java client has a JIT compiler too, whichever server it talks to.
        warm_up = Scale.seconds(8) if library == "java" else self.warm_up(servers, is_first)
        settings = [operation, Scale.size(10_000), warm_up, Scale.seconds(self.seconds or 0)]
        addresses = [server.address for server in servers]
        program = _java() if library == "java" else _kazoo()
        with started([*program, *map(str, settings), *addresses]) as client:
            client.listen()
            before = total_cpu_seconds(servers)
            client.listen()
            cpu = total_cpu_seconds(servers) - before
            client.say()
            report = client.report()
        operations = report["operations"]
        return {"per_second": operations / report["seconds"], "cpu": cpu / operations * 1e6}


@functools.cache
def _java() -> list[str]:
    classes, source = lasting_directory(), _CLIENTS / "JavaLoad.java"
    run_quietly(["javac", "-cp", zookeeper.classpath(), "-d", str(classes), str(source)])
    options = ["-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
    return ["java", *options, "-cp", f"{classes}:{zookeeper.classpath()}", "JavaLoad"]


@functools.cache
def _kazoo() -> list[str]:
    home = zookeeper.CACHE / f"perf-{_KAZOO.replace('==', '-')}"
    if not (home / "kazoo").exists():
        run_quietly([sys.executable, "-m", "pip", "install", f"--target={home}", _KAZOO])
    return ["env", f"PYTHONPATH={home}", sys.executable, str(_CLIENTS / "kazoo_load.py")]
