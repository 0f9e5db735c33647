"""Measurements of memory, restarts and failovers, each on servers of its own."""

import signal
import socket
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass

from ensemble import HOST, Failure, Product, Server, in_mode, running
from loads import Figures, Scale, bench_command, figures_of, ready, run_json

_SETTLE_SECONDS = 3


@dataclass(frozen=True)
class Contents:
    """Enough of a server's tree to tell that another has all of it."""

    root: str
    children: int | None
    nodes: int

    @classmethod
    def of(cls, server: Server, root: str) -> "Contents":
        return cls(root, _count_children(server, root), _count_nodes(server))

    def wait_for(self, server: Server) -> None:
        def is_served() -> bool:
            has_root = _count_children(server, self.root) == self.children
            # The products differ by a few nodes of their own.
            return has_root and abs(_count_nodes(server) - self.nodes) < 5

        server.wait_for_mode(pause=0.005)
        server.wait_until("serve every znode", is_served, pause=0.005)


def microseconds(action: Callable[[], object]) -> float:
    began = time.monotonic()
    action()
    return (time.monotonic() - began) * 1e6


def start_with(server: Server, contents: Contents) -> None:
    server.start()
    contents.wait_for(server)


@dataclass(frozen=True)
class FilledServer:
    nodes: int

    def __call__(self, product: Product) -> Figures:
        with running(product, 1) as [server]:
            idle = _settled_memory(server)
            report = run_json(bench_command([server], f"fill -n{{{self.nodes}}} --keep"))
            return {"idle": idle, **_hold_and_restart(server, report["kept"], self.nodes)}


@dataclass(frozen=True)
class LargeTree:
    """Built by multis under a thousand parents, then read at random."""

    nodes: int

    def __call__(self, product: Product) -> Figures:
        load = f"get -k{{{self.nodes}}} --parents={{1000}} --keep"
        times = f"--warm-up={Scale.seconds(8)}", f"--duration={Scale.seconds(3)}"
        with running(product, 1) as [server]:
            began = time.monotonic()
            with ready(bench_command([server], load, *times)) as bench:
                build = (time.monotonic() - began) * 1e6
                bench.say()
                report = bench.report()
            held = _hold_and_restart(server, report["kept"], self.nodes)
            return {"build": build, **figures_of(report), **held}


@dataclass(frozen=True)
class PeakMemory:
    arguments: str

    def __call__(self, product: Product) -> Figures:
        with running(product, 1) as [server]:
            run_json(bench_command([server], self.arguments, "--keep"))
            return {"peak": server.resident_bytes(peak=True)}


def _settled_memory(server: Server) -> int:
    time.sleep(Scale.seconds(_SETTLE_SECONDS))
    return server.resident_bytes()


def _hold_and_restart(server: Server, root: str, nodes: int) -> Figures:
    resident, contents = _settled_memory(server), Contents.of(server, root)
    if contents.children is None or contents.nodes < Scale.size(nodes):
        raise Failure(f"it holds {contents.nodes} of {Scale.size(nodes)} znodes")
    server.kill()
    return {"resident": resident, "restart": microseconds(lambda: start_with(server, contents))}


def _count_nodes(server: Server) -> int:
    return int(server.status().get("Node count", "0"))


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
        with ready(bench_command([survivor], "failover --duration=600 --keep")) as probe:

            def wait_for_zxid(server: Server, goal: str, zxid: int) -> None:
                has_ended = probe.process.poll
                server.wait_until(goal, lambda: _zxid(server) > zxid or has_ended() is not None)

            first = _zxid(leader)
            probe.say()
            wait_for_zxid(leader, "take writes", first + 200)
            leader.process.send_signal(blow)
            wait_for_zxid(survivor, "serve under a new leader", ((first >> 32) + 1 << 32) + 200)
            probe.say()
            report = probe.report()
        return {"gap": report["longest_gap_us"], "dropped": report["dropped_connections"]}


def _zxid(server: Server) -> int:
    return int(server.status().get("Zxid", "0"), 16)
