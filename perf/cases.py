"""The wide cases. Those that share a ZooKeeper ensemble stand together: it is slow to warm."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import files
import limits
import trials
from ensemble import STOCK_ZOOKEEPER, ZABRA, tuned_zookeeper
from events import CatchUp, Growth, Snapshot, StoppedFollower
from libraries import Library
from loads import Load
from rows import Goal, Row, memory, rate, time

CASES: dict[str, Row] = {}

_ZOOKEEPER, _ZABRA = replace(tuned_zookeeper(), http=True), replace(ZABRA, http=True)
_KEYS = "-k{10000}"
_PACED = "--rate={10000}"
_TAIL = [time("p99", "p99"), time("max", "slowest")]
_IN_ALL = [time("elapsed", "in all")]


def _row(title: str, load: Load, goals: list[Goal] | None = None) -> Row:
    return Row(title, load, goals or [rate()], _ZOOKEEPER, _ZABRA)


def _load(arguments: str, seconds: float | None = 2, family: str | None = None) -> Load:
    return Load(arguments, seconds, family=family or arguments.split()[0])


def _sized(name: str, size: int, make: Callable[[int], Row]) -> None:
    """Adds a case at `size` and at a tenth of it. A title has `{}` where the size goes."""
    smaller = None
    for n in (size // 10, size):
        label = f"{n // 10**6}m" if n >= 10**6 else f"{n // 1000}k" if n >= 1000 else str(n)
        row = make(n)
        CASES[f"{name}-{label}"] = replace(row, title=row.title.format(f"{n:,}"), smaller=smaller)
        smaller = f"{name}-{label}"


def _sized_load(
    name: str, size: int, title: str, load: Load, goals: list[Goal] | None = None
) -> None:
    """The load's arguments have `N` where the size goes."""

    def make(n: int) -> Row:
        return _row(title, replace(load, arguments=load.arguments.replace("N", str(n))), goals)

    _sized(name, size, make)


def _set_and_get(name: str, title: str, options: str, adapt: Callable[[Row], Row]) -> None:
    for verb in ("set", "get"):
        CASES[f"{verb}-{name}"] = adapt(_row(f"{verb}Data, {title}", _load(f"{verb} {options}")))


# First, while the indexes are small: both products' grow between 770,000 and 970,000 nodes.
CASES["index-growth"] = _row(
    "create at 20,000 a second, past 750,000 znodes",
    Growth("create -k{750000} --rate={20000}", 10),
    _TAIL,
)

for _name, _bytes in (("0b", 0), ("1kib", 1024)):
    _set_and_get(_name, f"{_bytes:,} bytes", f"{_KEYS} --value-size={_bytes}", lambda row: row)
CASES["multi-1"] = _row("multi of 1 setData", _load(f"multi {_KEYS} -d64 --steps=1"))
CASES["multi-10"] = replace(
    _row("multi of 10 setData", _load(f"multi {_KEYS} -d16 --steps=10")), smaller="multi-1"
)
_sized_load("multi", 1000, "multi of {} setData", _load(f"multi {_KEYS} -c8 -d4 --steps=N"))
CASES["set-get"] = _row("getData behind each setData", _load(f"set-get {_KEYS}"))
_sized_load("children", 10**6, "create of {} children", _load("fill -n{N}", None), _IN_ALL)
_sized_load("delete", 300_000, "delete of {} znodes", _load("delete -n{N}", None), _IN_ALL)
_sized_load(
    "sequential", 300_000, "{} sequential creates", _load("sequential -n{N}", None), _IN_ALL
)
_sized_load(
    "list",
    10**6,
    "getChildren of {} children",
    _load("list -c1 -d1 -k{N}"),
    [time("p50", "median")],
)
CASES["churn"] = _row("create and delete in turn", _load("churn"))

for _verb in ("set", "get"):
    _deep = _load(f"{_verb} -k{{1000}} --nesting=N")
    _sized_load(f"{_verb}-deep", 100, f"{_verb}Data, {{}} levels deep", _deep)
    _many = _load(f"{_verb} {_KEYS} -c{{N}} -d1")
    _sized_load(f"{_verb}-connections", 10_000, f"{_verb}Data, {{}} x 1", _many)
_set_and_get("digest", "digest ACLs", f"{_KEYS} --digest", lambda row: row)
for _name, _title, _setting in (
    ("1-thread", "one event loop", "io.threads=1"),
    ("2-threads", "two event loops", "io.threads=2"),
    ("epoll", "the epoll driver", "io.driver=epoll"),
):
    _set_and_get(_name, _title, _KEYS, partial(replace, zabra=_ZABRA.adding(_setting)))

CASES["sessions"] = _row("sessions opened and closed, 16 at once", _load("sessions"))
_sized_load(
    "expiry",
    10_000,
    "{} sessions of 10 ephemerals expire",
    _load("expiry -c{N}", None, "sessions"),
    [time("max", "last, past the timeout")],
)
_WATCHES = [Goal("watches_set_per_second", "set a second", "per_second", 2), *_IN_ALL]
_sized(
    "watches",
    10**6,
    lambda n: _row("{} watches fire", _load(f"watches -c100 -k{{{n // 100}}}", None), _WATCHES),
)
_sized_load(
    "recursive",
    100,
    "{} recursive watchers hear 20,000 writes",
    _load("recursive -cN -k{20000}", None),
    _IN_ALL,
)

for _library in ("java", "kazoo"):
    for _verb in ("set", "get"):
        CASES[f"{_library}-{_verb}"] = _row(
            f"{_verb}Data from {'the Java client' if _library == 'java' else 'kazoo'}",
            Library(f"{_library} {_verb}", family=_verb),
            [rate(), time("cpu", "servers' CPU for one")],
        )

CASES["segment-switch"] = _row(
    "setData of 4 KiB at 5,000 a second: 160 MB of log",
    _load("set -k{1000} --value-size=4096 --rate={5000}", 8),
    [time("p99", "p99"), time("p999", "p99.9")],
)
_sized_load(
    "snapshot",
    10**6,
    "paced setData during a snapshot of {} znodes",
    Snapshot(f"set -k{{N}} {_PACED}", family="set"),
    _TAIL,
)
CASES["stopped-follower"] = _row(
    "paced setData with a follower stopped",
    StoppedFollower(f"set {_KEYS} {_PACED}", 5, family="set"),
    _TAIL,
)
# Last on this ensemble, because a restarted JVM is cold.
_sized_load(
    "catch-up",
    10**6,
    "paced setData while a follower catches up on {} znodes",
    CatchUp(f"set -k{{N}} {_PACED}", family="set"),
    [*_TAIL, time("event", "until it serves")],
)


def _large_values(verb: str, size: int) -> Row:
    load = _load(f"{verb} -c8 -d8 -k{{100}} --value-size={size}")
    limit = partial(limits.disk if verb == "set" else limits.loopback, size)
    return Row(f"{verb}Data, {size:,} bytes", load, [rate()], tuned_zookeeper(4), limit=limit)


for _verb in ("get", "set"):
    CASES[f"{_verb}-64kib"] = _large_values(_verb, 64 << 10)
    _sized(f"{_verb}-bytes", 10**6, partial(_large_values, _verb))

_set_and_get("1-server", "one server", _KEYS, partial(replace, servers=1))
_set_and_get("5-servers", "five servers", _KEYS, partial(replace, servers=5))
_set_and_get(
    "tls",
    "TLS for clients and peers",
    _KEYS,
    partial(
        replace, zookeeper=replace(tuned_zookeeper(), tls=True), zabra=replace(ZABRA, tls=True)
    ),
)


def _peak(title: str, arguments: str) -> Row:
    goals = [memory("peak", "most resident")]
    return Row(title, trials.PeakMemory(arguments), goals, STOCK_ZOOKEEPER)


_sized("memory-watches", 10**6, lambda n: _peak("{} watches", f"watches -c100 -k{{{n // 100}}}"))
_sized("memory-churn", 10**6, lambda n: _peak("{} creates and deletes", f"churn -n{{{n}}}"))

_ON_FILES = partial(Row, zookeeper=files.ZOOKEEPER, zabra=_ZABRA)
_MOVES = [time("import", "start on them"), time("backup", "backup"), time("restore", "restore")]
_sized(
    "dump",
    10**6,
    lambda n: _ON_FILES("a log of {} creates of 1 kB", files.Dump(n), [time("dump", "dump")]),
)
_sized(
    "files",
    10**6,
    lambda n: _ON_FILES("ZooKeeper's files with {} znodes of 1 kB", files.Move(n), _MOVES),
)

_sized(
    "znodes",
    10**7,
    lambda n: Row(
        "one server, {} znodes",
        trials.LargeTree(n),
        [
            time("build", "build"),
            Goal("per_second", "getData a second", "per_second", 2),
            memory("resident", "resident"),
            time("restart", "restart"),
        ],
        # A heap that grows as needed, so that its memory can be compared.
        replace(tuned_zookeeper(), jvm_options=("-Xmx10g", "-XX:+UseParallelGC")),
        slow=True,
    ),
)
