"""What is compared, and by how much Zabra is meant to lead."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import trials
from ensemble import Product
from trials import Figures, Load

Unit = Literal["per_second", "microseconds", "bytes", "count"]
# Starts servers of its own.
Trial = Callable[[Product], Figures]


@dataclass(frozen=True)
class Goal:
    figure: str
    label: str
    unit: Unit
    # How many times better than ZooKeeper's the figure should be. None asks for a figure of zero.
    factor: float | None


@dataclass(frozen=True)
class Row:
    title: str
    source: Load | Trial
    goals: list[Goal]


def _rate(factor: float) -> Goal:
    return Goal("per_second", "a second", "per_second", factor)


def _time(figure: str, label: str, factor: float) -> Goal:
    return Goal(figure, label, "microseconds", factor)


_RESIDENT = Goal("resident", "resident", "bytes", 4)
_FAILOVER = [_time("gap", "longest gap", 5), Goal("dropped", "connections lost", "count", None)]

ROWS = {
    "set": Row("setData, 32 x 64", Load("set -c32 -d64"), [_rate(10)]),
    "create": Row("create, 32 x 64", Load("create -c32 -d64", count=500_000), [_rate(8)]),
    "get": Row("getData, 32 x 64", Load("get -c32 -d64"), [_rate(10)]),
    "mix": Row("mix, 32 x 16", Load("mix -c32 -d16"), [_rate(8)]),
    "set-wide": Row("setData, 256 x 1", Load("set -c256 -d1"), [_rate(4)]),
    "set-lone": Row(
        "setData, 1 x 1, via a follower",
        Load("set -c1 -d1", through_follower=True),
        [_time("p50", "median", 1.3)],
    ),
    "set-paced": Row(
        "setData at 10,000 a second",
        Load("set -c32 -d64 --rate=10000", seconds=10),
        [_time("p99", "p99", 5), _time("p999", "p99.9", 10)],
    ),
    "mix-paced": Row(
        "mix at 20,000 a second",
        Load("mix -c32 -d64 --rate=20000", seconds=10),
        [_time("p99", "p99", 5)],
    ),
    "watch": Row("last of 1,000 watchers", Load("watch -c1000"), [_time("p50", "median", 1.5)]),
    "lock": Row("lock, 16 contenders", Load("lock -c16"), [_rate(1.5)]),
    "idle": Row("one server, idle", trials.idle_server, [_RESIDENT]),
    "memory": Row("one server, 1 M znodes", trials.filled_server, [_RESIDENT]),
    "restart": Row(
        "that server after kill -9", trials.filled_server, [_time("restart", "until it serves", 8)]
    ),
    "kill": Row("kill -9 of the leader", trials.killed_leader, _FAILOVER),
    "stop": Row("SIGSTOP of the leader", trials.stopped_leader, _FAILOVER),
}
