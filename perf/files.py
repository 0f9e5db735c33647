"""The tools that work on a server's files, against their counterparts in ZooKeeper."""

import functools
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import zookeeper
from ensemble import (
    HOST,
    SUPER_USER,
    Product,
    Server,
    binary,
    configured,
    lasting_directory,
    running,
    settle,
    tuned_zookeeper,
)
from events import admin_command
from loads import Figures, bench_command, run_json, run_quietly
from trials import Contents, microseconds, start_with

VALUE_BYTES = 1000
ZOOKEEPER = replace(tuned_zookeeper(4), http=True)
_TOOLKIT = "org.apache.zookeeper.server.persistence.TxnLogToolkit"


@dataclass(frozen=True)
class Dump:
    """Prints a cached log with all its data, to nowhere."""

    nodes: int

    def __call__(self, product: Product) -> Figures:
        if not product.is_zabra:
            toolkit = ["java", "-cp", zookeeper.classpath(), _TOOLKIT, "--dump"]
            logs = sorted(_zookeeper_files(self.nodes)[0].glob("log.*"))
            dumps = [functools.partial(run_quietly, [*toolkit, str(log)]) for log in logs]
            return {"dump": sum(map(microseconds, dumps))}
        # It would otherwise purge the start of its log.
        with running(product.adding("autopurge.snapRetainCount=1000"), 1) as [server]:
            _fill_and_stop(server, self.nodes)
            dump = [binary("zabractl"), "wal", "dump", "--full", str(server.data)]
            return {"dump": microseconds(lambda: run_quietly(dump))}


@dataclass(frozen=True)
class Move:
    """Starts on ZooKeeper's files, backs up over HTTP, and restores to an empty server."""

    nodes: int

    def __call__(self, product: Product) -> Figures:
        files, contents = _zookeeper_files(self.nodes)
        with configured(product, 1) as [old], configured(product, 1) as [new]:
            shutil.copytree(files, old.data / files.name)
            os.sync()
            figures = {"import": microseconds(lambda: start_with(old, contents))}
            settle([old])
            backup = old.directory / "backup"
            figures["backup"] = microseconds(lambda: _back_up(old, backup))
            old.kill()
            os.sync()
            figures["restore"] = microseconds(lambda: _restore(new, backup, contents))
            return figures


@functools.cache
def _zookeeper_files(nodes: int) -> tuple[Path, Contents]:
    with running(ZOOKEEPER, 1) as [server]:
        contents = _fill_and_stop(server, nodes)
        return (server.data / "version-2").rename(lasting_directory() / "version-2"), contents


def _fill_and_stop(server: Server, nodes: int) -> Contents:
    fill = f"fill -n{{{nodes}}} --value-size={VALUE_BYTES} --keep"
    contents = Contents.of(server, run_json(bench_command([server], fill))["kept"])
    settle([server])
    server.kill()
    return contents


def _back_up(server: Server, backup: Path) -> None:
    if server.product.is_zabra:
        (login := server.directory / "login").write_text(SUPER_USER)
        connection = ["--server", f"{HOST}:{server.port}", "--auth-file", str(login)]
        run_quietly([binary("zabractl"), *connection, "backup", str(backup)])
        return
    with open(backup, "wb") as file:
        shutil.copyfileobj(admin_command(server, "snapshot"), file, 1 << 20)
        file.flush()
        os.fsync(file.fileno())


def _restore(server: Server, backup: Path, contents: Contents) -> None:
    if server.product.is_zabra:
        run_quietly([binary("zabractl"), "restore", str(backup), str(server.data)])
        server.start()
    else:
        server.start()
        server.wait_for_mode()
        with open(backup, "rb", buffering=0) as file:
            admin_command(server, "restore", file).read()
    contents.wait_for(server)
