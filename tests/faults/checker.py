"""Decides whether a history keeps Zabra's guarantees.

Nothing is searched for: versions and zxids name the one order that the servers claim, and each
check is a pass that holds that order against the clock and against what clients were told.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from itertools import accumulate, pairwise

from history import Kind

LOST = "an acknowledged write is lost"
TWICE = "a write took effect twice"
UNFOUNDED = "a change that no request accounts for"
WRONG_COMPARISON = "a compare-and-set ignored its version"
REORDERED = "writes are out of real-time order"
STALE = "a read after a sync is stale"
SESSION_ORDER = "a session's order is broken"
TWO_HOLDERS = "two clients hold the lock"

_READS = (Kind.READ, Kind.SYNCED_READ)


class Violation(AssertionError):
    def __init__(self, rule, *evidence):
        super().__init__("\n  ".join(map(str, (rule, *evidence))))
        self.rule = rule


def check(history):
    operations = history.operations
    _check_creates([op for op in operations if op.kind == Kind.CREATE], history.created)
    registers = defaultdict(list)
    for op in operations:
        if op.kind in (Kind.SET, *_READS):
            registers[op.path].append(op)
    for register in registers.values():
        _check_register(register)
    answered = [op for op in operations if op.end is not None]
    _check_zxids_follow_the_clock(answered)
    _check_sessions(answered)
    for earlier, later in pairwise(sorted(history.holds, key=lambda hold: hold.start)):
        _require(earlier.end <= later.start, TWO_HOLDERS, earlier, later)


def _require(condition, rule, *evidence):
    if not condition:
        raise Violation(rule, *evidence)


def _check_creates(creates, created):
    copies = Counter(created)
    for op in creates:
        _require(copies[op.token] > 0 or not op.succeeded, LOST, op)
        _require(copies[op.token] <= 1, TWICE, op)
    sent = {op.token: (position, op) for position, op in enumerate(creates)}
    latest = {}
    for token in created:
        _require(token in sent, UNFOUNDED, token)
        position, op = sent[token]
        _require(position > latest.get(op.session, -1), SESSION_ORDER, op)
        latest[op.session] = position


def _check_register(operations):
    """Linearizable if each version has a write of its own that began before the version was seen,
    and no synced read began after a later version than its own was seen."""
    final = operations[-1]
    witnesses = _one_witness_per_version(operations, final)
    first_seen = _when_first_seen(operations, final)
    _check_writers([op for op in operations if op.kind == Kind.SET], witnesses, first_seen)
    for earlier, later in pairwise(witnesses[version] for version in sorted(witnesses)):
        _require(earlier.modified < later.modified, REORDERED, earlier, later)
    for op in operations:
        if op.kind == Kind.SYNCED_READ and op.succeeded:
            _require(op.start <= first_seen[op.version + 1], STALE, op)
        # Without this, a session's rising zxids would say nothing about what it reads.
        if op.kind in _READS and op.succeeded and (newer := witnesses.get(op.version + 1)):
            _require(op.modified <= op.zxid < newer.modified, SESSION_ORDER, op, newer)


def _one_witness_per_version(operations, final):
    by_version, by_token = {}, {}
    for op in operations:
        if op.succeeded:
            _require(op.version <= final.version, LOST, op, final)
            other = by_version.setdefault(op.version, op)
            _require((other.token, other.modified) == (op.token, op.modified), LOST, other, op)
            other = by_token.setdefault(op.token, op)
            _require(other.version == op.version, TWICE, other, op)
    return by_version


def _when_first_seen(operations, final):
    """For each version, the time by which some client knew of it or of a later one."""
    times = [math.inf] * (final.version + 2)
    for op in operations:
        if op.end is not None:
            # Clients expect only versions that they have seen, so a refusal shows a later one.
            version = op.expected + 1 if op.refused else op.version
            _require(version <= final.version, WRONG_COMPARISON, op, final)
            times[version] = min(times[version], op.end)
    return list(accumulate(reversed(times), min))[::-1]


def _check_writers(writes, witnesses, first_seen):
    by_token = {op.token: op for op in writes}
    seen = {op.token for op in witnesses.values()}
    # A version that nobody saw must come from one of the writes whose outcome nobody knows.
    unseen = defaultdict(deque)
    for op in sorted(writes, key=lambda op: op.start):
        if op.end is None and op.token not in seen:
            unseen[op.expected].append(op)
    for version, deadline in enumerate(first_seen[1:-1], 1):
        if witness := witnesses.get(version):
            write = by_token.get(witness.token)
            _require(write and not write.refused, UNFOUNDED, witness, write)
            _require(write.expected in (None, version - 1), WRONG_COMPARISON, write, witness)
            _require(write.start <= deadline, REORDERED, write)
        else:
            fitting = [
                q for q in (unseen[version - 1], unseen[None]) if q and q[0].start <= deadline
            ]
            _require(fitting, UNFOUNDED, f"version {version}", witnesses[max(witnesses)])
            fitting[0].popleft()


def _check_zxids_follow_the_clock(answered):
    """Across all nodes: a write or a sync comes after all that anyone had seen when it began."""
    by_end = sorted(answered, key=lambda op: op.end)
    ends = [op.end for op in by_end]
    highest = [0, *accumulate((op.zxid for op in by_end), max)]
    for op in answered:
        known = highest[bisect_left(ends, op.start)]
        if op.kind == Kind.SYNCED_READ:
            _require(op.zxid >= known, STALE, op, f"after zxid {known}")
        elif _is_applied_write(op):
            _require(op.modified > known, REORDERED, op, f"after zxid {known}")


def _check_sessions(answered):
    latest = {}
    for op in answered:
        if previous := latest.get(op.session):
            _require(op.zxid >= previous.zxid, SESSION_ORDER, previous, op)
            if _is_applied_write(op):
                _require(op.modified > previous.zxid, SESSION_ORDER, previous, op)
        latest[op.session] = op


def _is_applied_write(op):
    return op.succeeded and op.kind in (Kind.SET, Kind.CREATE)
