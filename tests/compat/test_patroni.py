"""Debian's Patroni keeps two PostgreSQL servers going while the ensemble's leader is killed."""

import json
import os
import pwd
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from threading import Event

import pytest
from kazoo.client import KazooClient
from kazoo.exceptions import NoNodeError

import servers
from servers import HOST, wait_until

# Patroni's session timeout: the least that later releases accept.
TTL_SECONDS = 20
SCOPE = "/service/test"
SETTINGS = {
    "ttl": TTL_SECONDS,
    "loop_wait": 2,
    "retry_timeout": 9,
    # A failover then loses no committed row, so the test may insist on every one.
    "synchronous_mode": True,
}


class Member:
    """One Patroni and its PostgreSQL, which refuses to run as root."""

    def __init__(self, name, directory, ensemble):
        self.name = name
        self._port, api_port = servers.free_ports(2)
        self._data = directory / name
        self._programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        self.config, self.log = directory / f"{name}.json", directory / f"{name}.log"
        address, api = f"{HOST}:{self._port}", f"{HOST}:{api_port}"
        config = {
            "scope": "test",
            "name": name,
            "zookeeper": {"hosts": servers.hosts(ensemble).split(",")},
            "restapi": {"listen": api, "connect_address": api},
            "watchdog": {"mode": "off"},
            "bootstrap": {"dcs": SETTINGS, "initdb": ["no-sync", {"auth": "trust"}]},
            "postgresql": {
                "listen": address,
                "connect_address": address,
                "data_dir": str(self._data),
                "bin_dir": str(self._programs),
                "pgpass": str(directory / f"{name}.pgpass"),
                "authentication": {
                    "superuser": {"username": "postgres"},
                    "replication": {"username": "replicator"},
                },
                "parameters": {"unix_socket_directories": str(directory), "fsync": "off"},
                "basebackup": ["no-sync", {"checkpoint": "fast"}],
            },
        }
        self.config.write_text(json.dumps(config))
        with self.log.open("w") as log:
            self._patroni = subprocess.Popen(
                ["/usr/bin/patroni", self.config],
                user="nobody" if os.geteuid() == 0 else None,
                env={"PATH": os.defpath, "LANG": "C.UTF-8"},
                cwd=directory,
                stdout=log,
                stderr=log,
            )

    def sql(self, statement):
        """The words of the result, or None if the statement failed."""
        target = f"host={HOST} port={self._port} user=postgres"
        command = [self._programs / "psql", "-XAt", target, "-c", statement]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        return result.stdout.split() if result.returncode == 0 else None

    def rows(self):
        return set(map(int, self.sql("select n from rows") or ()))

    def crash(self):
        """Ends both at once, so that Patroni's session is left to expire."""
        self._patroni.kill()
        self._patroni.wait()
        with suppress(FileNotFoundError, ProcessLookupError):
            lock = self._data / "postmaster.pid"
            os.kill(int(lock.read_text().split()[0]), signal.SIGQUIT)
            wait_until(lambda: not lock.exists())


@pytest.fixture
def ensemble(tmp_path):
    with servers.running(servers.subject(), 3, tmp_path) as three:
        yield three


@pytest.fixture
def members(ensemble):
    with ExitStack() as stack:
        # Outside pytest's directories, which no other user may enter.
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if os.geteuid() == 0:
            os.chown(directory, pwd.getpwnam("nobody").pw_uid, -1)
        both = {}
        for name in ("a", "b"):
            both[name] = member = Member(name, directory, ensemble)
            stack.callback(lambda log=member.log: print(log.read_text()[-5000:]))
            stack.callback(member.crash)
        yield both


@pytest.fixture
def client(ensemble):
    with closing(KazooClient(servers.hosts(ensemble), timeout=TTL_SECONDS)) as kazoo:
        kazoo.start(60)
        yield kazoo
        kazoo.stop()


@contextmanager
def writing(member, committed):
    """Inserts rows throughout the block, and fails if any insert does."""
    stop = Event()

    def write():
        for n in count(len(committed)):
            assert member.sql(f"insert into rows values ({n})"), f"row {n} was refused"
            committed.add(n)
            if stop.wait(0.2):
                return

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            yield
        finally:
            stop.set()
        writer.result()


def test_leader_kill_then_switchover_then_failover(ensemble, members, client):
    def key(name):
        with suppress(NoNodeError):
            return client.retry(client.get, f"{SCOPE}/{name}")
        return b"", None

    def roles():
        """The primary and its synchronous standby, once there are both."""
        state = json.loads(key("sync")[0] or "{}")
        if state.get("sync_standby") and state["leader"].encode() == key("leader")[0]:
            return members[state["leader"]], members[state["sync_standby"]]

    def is_primary(member):
        return member.sql("select pg_is_in_recovery()") == ["f"]

    primary, standby = wait_until(roles, seconds=120, pause=0.2)
    assert primary.sql("create table rows (n int primary key)")
    committed = set()

    lock, started = key("leader"), primary.sql("select pg_postmaster_start_time()")
    with writing(primary, committed):
        killed = servers.in_mode(ensemble, "leader")
        killed.kill()
        # Long enough for a session that nobody renewed to expire.
        time.sleep(TTL_SECONDS + 4)
    assert key("leader") == lock, "the primary lost its lock"
    assert primary.sql("select pg_postmaster_start_time()") == started
    assert is_primary(primary) and not is_primary(standby)
    assert len(committed) > 10 and primary.rows() == committed

    switchover = ["switchover", "test", "--force", "--candidate", standby.name]
    subprocess.check_call(["/usr/bin/patronictl", "-c", primary.config, *switchover], env={})
    primary, standby = standby, primary
    wait_until(lambda: roles() == (primary, standby), pause=0.2)
    with writing(primary, committed):
        killed.start()
        killed.wait_until_serving()
    assert primary.rows() == committed and not is_primary(standby)

    # The new leader must expire a session that it never heard from.
    primary.crash()
    servers.in_mode(ensemble, "leader").kill()
    wait_until(lambda: is_primary(standby), pause=0.5)
    assert key("leader")[0] == standby.name.encode()
    assert standby.rows() == committed
    assert standby.sql("insert into rows values (-1)")
