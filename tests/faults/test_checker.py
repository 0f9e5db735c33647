"""The checker accepts what is allowed, and names what is wrong with each bad history."""

import pytest

import checker
from history import History, Hold, Kind, Operation


def answered(kind, token, start, version, **fields):
    """Lasts one unit of time, in a session of its own. Version N has zxid 10 N."""
    zxids = {"zxid": 10 * version, "modified": 10 * version}
    usual = {"path": "/a", "session": object(), "start": start, "end": start + 1}
    return Operation(kind, token=token, version=version, **(usual | zxids | fields))


def write(token, start, version, **fields):
    return answered(Kind.SET, token, start, version, **fields)


def unknown(token, start, **fields):
    return write(token, start, 0, end=None, **fields)


def read(token, start, version, **fields):
    return answered(Kind.READ, token, start, version, **fields)


def synced(token, start, version, **fields):
    return answered(Kind.SYNCED_READ, token, start, version, **fields)


def create(token, start, position, **fields):
    return answered(Kind.CREATE, token, start, position, **fields)


X, Y, FINAL = write("x", 0, 1), write("y", 2, 2), synced("y", 20, 2)

ALLOWED = {
    "a plain read lags": History([X, Y, read("x", 5, 1), FINAL]),
    "a synced read overlaps a write": History([X, Y, synced("x", 2.5, 1), FINAL]),
    "an unknown write never happens": History([X, unknown("z", 1), Y, FINAL]),
    "an unknown write happens late": History([unknown("y", 0), write("x", 5, 1), FINAL]),
    "an unknown write happens unseen": History([unknown("x", 0, expected=0), Y, FINAL]),
    "a late comparison fails": History([X, Y, write("z", 5, 2, expected=1, refused=True), FINAL]),
    "the lock is passed on": History(holds=[Hold(1, 0, 2), Hold(2, 2, 3)]),
}

FORBIDDEN = {
    checker.LOST: [
        History([X, Y, synced("x", 20, 1)]),
        History([X, write("z", 2, 1), Y, FINAL]),
        History([create("x", 0, 1)]),
    ],
    checker.TWICE: [
        History([X, synced("x", 20, 2)]),
        History([create("x", 0, 0, end=None)], created=["x", "x"]),
    ],
    checker.UNFOUNDED: [
        History([X, FINAL]),
        History([X, write("y", 2, 1, expected=0, refused=True), FINAL]),
        History([unknown("x", 0), write("y", 2, 3), synced("y", 20, 3)]),
        History([Y, unknown("x", 5), FINAL]),
        History([unknown("x", 0, expected=1), Y, FINAL]),
        History(created=["x"]),
    ],
    checker.WRONG_COMPARISON: [
        History([X, write("y", 2, 2, expected=0), FINAL]),
        History([X, Y, write("z", 5, 2, expected=2, refused=True), FINAL]),
    ],
    checker.REORDERED: [
        History([Y, write("x", 5, 1), FINAL]),
        History([X, read("y", 0, 2), Y, FINAL]),
        History([X, write("y", 2, 2, modified=5), synced("y", 20, 2, modified=5)]),
        History([create("x", 0, 2), create("y", 2, 1)], created=["y", "x"]),
    ],
    checker.STALE: [
        History([X, Y, synced("x", 5, 1), FINAL]),
        History([X, unknown("y", 2), synced("y", 3, 2), synced("x", 5, 1), FINAL]),
        History([X, create("c", 2, 5), synced("x", 20, 1)], created=["c"]),
    ],
    checker.SESSION_ORDER: [
        History([X, write("y", 2, 2, session=1), read("x", 5, 1, session=1), FINAL]),
        History([X, Y, read("x", 5, 1, zxid=20), FINAL]),
        History([write("y", 0, 2, session=1), write("x", 0, 1, session=1, zxid=20), FINAL]),
        History([create(token, 0, 0, session=1, end=None) for token in "xy"], created=["y", "x"]),
    ],
    checker.TWO_HOLDERS: [History(holds=[Hold(1, 0, 2), Hold(2, 1, 3)])],
}


def test_allowed_histories_pass():
    for history in ALLOWED.values():
        checker.check(history)


@pytest.mark.parametrize("rule", FORBIDDEN)
def test_bad_histories_fail(rule):
    for history in FORBIDDEN[rule]:
        with pytest.raises(checker.Violation) as violation:
            checker.check(history)
        assert violation.value.rule == rule, history
