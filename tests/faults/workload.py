"""Clients that write, read and contend for a lock, and the audit that ends their history."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import checker
import session as calls
from history import History, Hold, Kind
from network import CLIENT_NUMBERS, address
from session import Session
from shell import wait_until

REGISTERS = [f"/register-{n}" for n in range(4)]
ITEMS, LOCK = "/items", "/lock"


class Client:
    def __init__(self, workload, number, rng):
        self.workload, self.rng = workload, rng
        self.session = Session(workload.history, address(number))
        # When the latest step began that did what this client is there for.
        self.progressed = 0

    def run(self, server, stopping):
        while not stopping.is_set():
            try:
                if self.session.server is None:
                    self.session.connect(server)
                began = time.monotonic()
                if self.step():
                    self.progressed = began
                stopping.wait(self.rest())
            except OSError:
                self.session.disconnect()
                server = self.next_server(server)
                stopping.wait(0.05)
        self.session.disconnect()

    def next_server(self, _failed):
        return self.rng.choice(self.workload.cluster.members)

    def rest(self):
        return self.rng.uniform(0, 0.01)


class Writer(Client):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._versions = dict.fromkeys(REGISTERS, 0)

    def step(self):
        burst = [call for _ in range(self.rng.randint(1, 5)) for call in self._choose()]
        self.session.ask(*burst)
        done = [call.operation for call in burst if call.operation.succeeded]
        self._versions |= {op.path: op.version for op in done if op.path in REGISTERS}
        return any(op.kind == Kind.SET for op in done)

    def _choose(self):
        path, token = self.rng.choice(REGISTERS), str(next(self.workload.tokens))
        match self.rng.choice(("set", "compare", "compare", "create", "read", "sync")):
            case "set":
                return [calls.write(path, token, self.workload.value_bytes)]
            case "compare":
                return [calls.write(path, token, self.workload.value_bytes, self._versions[path])]
            case "create":
                return [calls.create(f"{ITEMS}/{token}-", calls.SEQUENTIAL, Kind.CREATE, token)]
            case "read":
                return [calls.read(path)]
        return [calls.sync(), calls.read(path, Kind.SYNCED_READ)]


class Reader(Client):
    """Stays with one server and never waits on a write, so it still asks when that one lags."""

    def step(self):
        path = self.rng.choice(REGISTERS)
        self.session.ask(calls.read(path))
        return self.session.ask(calls.sync(), calls.read(path, Kind.SYNCED_READ))

    def next_server(self, failed):
        return failed


class Locker(Client):
    """While it holds the lock it only reads, which a server that is cut off could answer."""

    hold = None

    def step(self):
        session = self.session
        if self.hold is None or self.hold.session != session.id:
            self.hold = self._acquire()
            return self.hold
        asked = session.ask(calls.read(REGISTERS[0])).operation.start
        self.hold.end = asked + calls.TRUST_SECONDS
        if self.workload.may_unlock and self.rng.random() < 0.1:
            self.hold.end, self.hold = time.monotonic(), None
            session.ask(calls.delete(LOCK))
        return False

    def _acquire(self):
        call = self.session.ask(calls.create(LOCK, calls.EPHEMERAL, refusals=[calls.NODE_EXISTS]))
        if call.operation.refused:
            # It may be this session's, from a request that was never answered.
            call = self.session.ask(calls.read(LOCK, Kind.OTHER, refusals=[calls.NO_NODE]))
        if call.owner != self.session.id:
            return None
        operation = call.operation
        trusted_until = operation.start + calls.TRUST_SECONDS
        if trusted_until < operation.end:
            return None
        hold = Hold(self.session.id, operation.end, trusted_until)
        self.workload.history.holds.append(hold)
        return hold


class Workload:
    def __init__(self, cluster, rng, value_bytes=0):
        self.cluster, self.value_bytes, self._rng = cluster, value_bytes, rng
        self.history, self.tokens = History(), itertools.count(1)
        self.may_unlock = True
        self.clients, self._futures = [], []
        self.plant(dict.fromkeys((ITEMS, *REGISTERS), b""))

    def plant(self, nodes):
        for path, data in nodes.items():
            self._ask_once(self.cluster.leader(), [calls.create(path, calls.PERSISTENT, data=data)])

    @contextmanager
    def running(self, roles):
        """The clients start out spread over the servers, in the order of `roles`."""
        stopping = threading.Event()
        self.clients = [
            role(self, CLIENT_NUMBERS[n], random.Random(self._rng.random()))
            for n, role in enumerate(roles)
        ]
        servers = itertools.cycle(self.cluster.members)
        with ThreadPoolExecutor(len(roles)) as pool:
            self._futures = [pool.submit(c.run, next(servers), stopping) for c in self.clients]
            try:
                yield
            finally:
                stopping.set()
        self._raise_failures()

    def wait_for_progress(self):
        """Until, from now on, each writer has written, each reader read and each locker locked."""
        since = time.monotonic()

        def all_progressed():
            self._raise_failures()
            return all(client.progressed > since for client in self.clients)

        wait_until("every client makes progress", all_progressed)

    def lock_holder(self):
        holders = [c for c in self.clients if isinstance(c, Locker) and c.hold and c.session.server]
        return holders[0] if holders else None

    def audit(self, server):
        """Reads everything back, while no client runs, and checks the whole history."""
        listing = calls.children(ITEMS)
        reads = [calls.read(path, Kind.SYNCED_READ) for path in REGISTERS]
        self._ask_once(server, [calls.sync(), listing, *reads])
        names = sorted((name.split("-") for name in listing.children), key=lambda name: name[1])
        self.history.created = [token for token, _ in names]
        try:
            checker.check(self.history)
        except checker.Violation:
            self.history.save(self.cluster.directory / "history.txt")
            raise

    def _ask_once(self, server, requests):
        session = Session(self.history, address(CLIENT_NUMBERS[-1]))
        session.connect(server)
        session.ask(*requests)
        session.disconnect()

    def _raise_failures(self):
        for future in self._futures:
            if future.done():
                future.result()
