"""Paced loads during which something happens to a server."""

import signal
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

from ensemble import HOST, PATIENCE_SECONDS, SUPER_USER, Server, in_mode
from loads import Figures, Load, Scale, bench_command, figures_of, ready
from trials import microseconds

# The servers are local, whatever proxy the environment names.
_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def admin_command(server: Server, command: str, body: IO[bytes] | None = None) -> Any:
    """The response, as a file."""
    headers = {"Authorization": f"digest {SUPER_USER}", "Content-Type": "application/octet-stream"}
    url = f"http://{HOST}:{server.http_port}/commands/{command}"
    return _HTTP.open(urllib.request.Request(url, body, headers), timeout=PATIENCE_SECONDS)


class Event(Load):
    """Measured for `seconds`, or until the event is over if that is later."""

    def around(self, servers: list[Server], is_first: bool, event: Callable[[], object]) -> Figures:
        warm_up = self.warm_up(servers, is_first)
        command = bench_command(servers, self.arguments, f"--warm-up={warm_up}", "--duration=900")
        with ready(command) as bench:
            bench.say()
            time.sleep(warm_up + 0.5)
            length = microseconds(event)
            time.sleep(max(0, Scale.seconds(self.seconds or 0) - length / 1e6))
            bench.say()
            return {**figures_of(bench.report()), "event": length}


@dataclass(frozen=True)
class Snapshot(Event):
    """The leader writes one."""

    def measure(self, servers: list[Server], is_first: bool) -> Figures:
        leader = in_mode(servers, "leader")
        return self.around(
            servers, is_first, lambda: admin_command(leader, "snapshot?streaming=false").read()
        )


@dataclass(frozen=True)
class CatchUp(Event):
    """A follower that was down while the keys were created starts, until it serves."""

    def measure(self, servers: list[Server], is_first: bool) -> Figures:
        follower = in_mode(servers, "follower")
        follower.kill()

        def come_back() -> None:
            follower.start()
            follower.wait_for_mode()

        return self.around([s for s in servers if s is not follower], is_first, come_back)


@dataclass(frozen=True)
class StoppedFollower(Event):
    def measure(self, servers: list[Server], is_first: bool) -> Figures:
        follower = in_mode(servers, "follower")

        def pause() -> None:
            follower.process.send_signal(signal.SIGSTOP)
            time.sleep(Scale.seconds(self.seconds or 0))

        figures = self.around([s for s in servers if s is not follower], is_first, pause)
        follower.process.send_signal(signal.SIGCONT)
        follower.wait_for_mode()
        return figures


@dataclass(frozen=True)
class Growth(Load):
    """Warms up on a small tree, so that the indexes grow while it is measured."""

    def measure(self, servers: list[Server], is_first: bool) -> Figures:
        Load("create -n{100000}", None).report(servers, is_first)
        return super().measure(servers, is_first=False)
