"""The headline rows, and by how much Zabra is meant to lead in each."""

import trials
from ensemble import STOCK_ZOOKEEPER
from loads import Load
from rows import Goal, Row, Trial, memory, rate, time

_FILLED = trials.FilledServer(1_000_000)
_FAILOVER = (time("gap", "longest gap", 5), Goal("dropped", "connections lost", "count", None))


def _stock(title: str, trial: Trial, *goals: Goal) -> Row:
    return Row(title, trial, list(goals), zookeeper=STOCK_ZOOKEEPER)


TARGETS = {
    "set": Row("setData, 32 x 64", Load("set -c32 -d64 -k{10000}"), [rate(10)]),
    "create": Row("create, 32 x 64", Load("create -c32 -d64 -n{500000}", None), [rate(8)]),
    "get": Row("getData, 32 x 64", Load("get -c32 -d64 -k{10000}"), [rate(10)]),
    "mix": Row("mix, 32 x 16", Load("mix -c32 -d16 -k{10000}"), [rate(8)]),
    "set-wide": Row("setData, 256 x 1", Load("set -c256 -d1 -k{10000}"), [rate(4)]),
    "set-lone": Row(
        "setData, 1 x 1, via a follower",
        Load("set -c1 -d1 -k{10000}", through_follower=True),
        [time("p50", "median", 1.3)],
    ),
    "set-paced": Row(
        "setData at 10,000 a second",
        Load("set -c32 -d64 -k{10000} --rate={10000}", seconds=10),
        [time("p99", "p99", 5), time("p999", "p99.9", 10)],
    ),
    "mix-paced": Row(
        "mix at 20,000 a second",
        Load("mix -c32 -d64 -k{10000} --rate={20000}", seconds=10),
        [time("p99", "p99", 5)],
    ),
    "watch": Row("last of 1,000 watchers", Load("watch -c{1000}"), [time("p50", "median", 1.5)]),
    "lock": Row("lock, 16 contenders", Load("lock -c16"), [rate(1.5)]),
    "idle": _stock("one server, idle", _FILLED, memory("idle", "resident", 4)),
    "memory": _stock("one server, 1 M znodes", _FILLED, memory("resident", "resident", 4)),
    "restart": _stock("that server after kill -9", _FILLED, time("restart", "until it serves", 8)),
    "kill": _stock("kill -9 of the leader", trials.killed_leader, *_FAILOVER),
    "stop": _stock("SIGSTOP of the leader", trials.stopped_leader, *_FAILOVER),
}
