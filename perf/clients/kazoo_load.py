"""Pipelines setData or getData through kazoo, with a session on each server.

Arguments: set or get, keys, seconds of warm-up, seconds to measure, servers. It prints a line at
each end of the measurement, and its report once its input ends.
"""

import itertools
import json
import os
import random
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from kazoo.client import KazooClient

DEPTH = 64
VALUE = os.urandom(100)


def main() -> None:
    operation, key_count, warm_up, seconds, *servers = sys.argv[1:]
    sessions = [KazooClient(server, timeout=30) for server in servers]
    for session in sessions:
        session.start()
    root = sessions[0].create("/kazoo-", sequence=True)
    keys = [f"{root}/key-{number}" for number in range(int(key_count))]
    for_all(keys, lambda key: sessions[0].create_async(key, VALUE))
    for session in sessions:
        session.sync(root)

    turns = itertools.cycle(sessions)
    pending: deque[Any] = deque()

    def load(seconds: float) -> dict[str, float]:
        began, operations = time.monotonic(), 0
        while (elapsed := time.monotonic() - began) < seconds:
            while len(pending) < DEPTH * len(sessions):
                session, key = next(turns), random.choice(keys)
                writes = operation == "set"
                pending.append(session.set_async(key, VALUE) if writes else session.get_async(key))
            reply = pending.popleft().get()
            if operation == "get" and reply[0] != VALUE:
                sys.exit("data that was never written")
            operations += 1
        return {"operations": operations, "seconds": elapsed}

    load(float(warm_up))
    print("measuring", flush=True)
    report = load(float(seconds))
    print("measured", flush=True)

    for result in pending:
        result.get()
    sys.stdin.read()
    for_all([*keys, root], sessions[0].delete_async)
    for session in sessions:
        session.stop()
    print(json.dumps(report))


def for_all(paths: list[str], send: Callable[[str], Any]) -> None:
    for start in range(0, len(paths), DEPTH):
        for result in [send(path) for path in paths[start : start + DEPTH]]:
            result.get()


if __name__ == "__main__":
    main()
