"""The measurements. Each yields figures by name."""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ensemble import HOST, Product, Server, binary, in_mode, running

Figures = dict[str, float]

_SETTLE_SECONDS = 3
_FILL_NODES = 1_000_000


@dataclass(frozen=True)
class Load:
    """A run of zabra-bench against an ensemble that other loads share."""

    arguments: str
    seconds: float = 5
    # Ends the run after this many requests instead, so both products build the same tree.
    count: int | None = None
    through_follower: bool = False

    def command(self, servers: list[Server], *options: str) -> list[str]:
        chosen = [in_mode(servers, "follower")] if self.through_follower else servers
        extent = f"--duration={self.seconds}" if self.count is None else f"--count={self.count}"
        return bench_command(chosen, *self.arguments.split(), extent, *options)

    def measure(self, servers: list[Server]) -> Figures:
        warm_up = servers[0].product.warm_up
        # What the previous load left unwritten would otherwise slow this one's flushes.
        os.sync()
        if self.count is None:
            report = run_bench(self.command(servers, f"--warm-up={warm_up}"))
        else:
            # A run of its own, so that its nodes are gone again.
            run_bench(self.command(servers, f"--duration={warm_up}"))
            report = run_bench(self.command(servers))
        return {"per_second": report["per_second"], **report["latency_us"]}


def bench_command(servers: Sequence[Server], *arguments: str) -> list[str]:
    addresses = ",".join(server.address for server in servers)
    return [binary("zabra-bench"), *arguments, "--server", addresses, "--json"]


def run_bench(command: list[str]) -> Any:
    run = subprocess.run(command, stdout=subprocess.PIPE)
    return _report(command, run.returncode, run.stdout)


def _report(command: list[str], status: int, output: bytes) -> Any:
    if status != 0:
        sys.exit(f"this command failed: {' '.join(command)}")
    return json.loads(output)


def warm_with_writes(servers: list[Server]) -> None:
    if seconds := servers[0].product.first_warm_up:
        run_bench(bench_command(servers, "set", "--warm-up=0", f"--duration={seconds}"))


def idle_server(product: Product) -> Figures:
    with running(product, 1) as [server]:
        time.sleep(_SETTLE_SECONDS)
        return {"resident": server.resident_bytes()}


def filled_server(product: Product) -> Figures:
    with running(product, 1) as [server]:
        fill = bench_command([server], "fill", f"--count={_FILL_NODES}", "--keep")
        root = run_bench(fill)["kept"]
        time.sleep(_SETTLE_SECONDS)
        resident = server.resident_bytes()
        children = _count_children(server, root)
        if children is None or children < _FILL_NODES:
            sys.exit(f"{product.name} holds {children} of {_FILL_NODES} znodes")

        def serves_them_all() -> bool:
            return _count_children(server, root) == children

        server.kill()
        killed = time.monotonic()
        server.start()
        server.wait_until("serve every znode again", serves_them_all, pause=0.005)
        return {"resident": resident, "restart": (time.monotonic() - killed) * 1e6}


def _count_children(server: Server, path: str) -> int | None:
    """Opens a session and calls `exists`. None means that the server did not serve both."""
    handshake = struct.pack(">iqiqi16s", 0, 0, 4000, 0, 16, b"")
    exists = struct.pack(">iii", 1, 3, len(path)) + path.encode() + b"\0"
    try:
        with socket.create_connection((HOST, server.port), timeout=10) as connection:
            replies = connection.makefile("rb")
            for request in (handshake, exists):
                connection.sendall(struct.pack(">i", len(request)) + request)
                reply = replies.read(*struct.unpack(">i", replies.read(4)))
        # The reply's header, then a Stat that ends in numChildren and pzxid.
        return int(struct.unpack(">16x56xi8x", reply)[0])
    except (OSError, struct.error):
        return None


def killed_leader(product: Product) -> Figures:
    return _lose_leader(product, signal.SIGKILL)


def stopped_leader(product: Product) -> Figures:
    return _lose_leader(product, signal.SIGSTOP)


def _lose_leader(product: Product, blow: signal.Signals) -> Figures:
    with running(product, 3) as servers:
        leader, survivor = in_mode(servers, "leader"), in_mode(servers, "follower")
        # Well past what the probe writes to set itself up.
        probing = _zxid(leader) + 200
        command = bench_command([survivor], "failover", "--duration=6", "--keep")
        with subprocess.Popen(command, stdout=subprocess.PIPE) as probe:
            leader.wait_until(
                "take writes", lambda: _zxid(leader) > probing or probe.poll() is not None
            )
            leader.process.send_signal(blow)
            report = _report(command, probe.wait(), probe.communicate()[0])
        if _zxid(survivor) >> 32 <= probing >> 32:
            sys.exit(f"the probe ended before {product.name} lost its leader; try again")
        return {"gap": report["longest_gap_us"], "dropped": report["dropped_connections"]}


def _zxid(server: Server) -> int:
    return int(server.status().get("Zxid", "0"), 16)
