"""`zabractl lock` beside kazoo's and Curator's locks, and what becomes of its command."""

import os
import pty
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from kazoo.client import KazooClient
from kazoo.security import CREATOR_ALL_ACL

import servers
from console import Console
from servers import wait_until

JARS = ("curator-recipes", "curator-framework", "curator-client", "slf4j-nop")
PATIENCE = 60
BUSY, LOST = 75, 76
# Has a child, and like it ignores TERM, though it notes that. Writes both their ids to $0.
STUBBORN = """
(trap '' TERM; exec sleep 300) &
trap 'touch "$0.term"' TERM
echo $$ $! > "$0.new" && mv "$0.new" "$0"
while :; do wait; done
"""


def zabractl(ensemble, *arguments):
    hosts = servers.hosts(ensemble)
    return [os.environ["COMPAT_ZABRACTL"], "--server", hosts, *map(str, arguments)]


def run(ensemble, *arguments, **options):
    command = zabractl(ensemble, *arguments)
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)


@contextmanager
def started(ensemble, *arguments):
    with subprocess.Popen(zabractl(ensemble, *arguments), stdin=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def process_ids(note):
    wait_until(note.exists)
    return note.read_text().split()


def any_runs(ids):
    def runs(pid):
        with suppress(FileNotFoundError, ProcessLookupError):
            return ") Z " not in Path("/proc", pid, "stat").read_text()

    return any(map(runs, ids))


@contextmanager
def kazoo_client(ensemble):
    with closing(KazooClient(servers.hosts(ensemble))) as client:
        client.start(PATIENCE)
        try:
            yield client
        finally:
            client.stop()


@pytest.fixture(scope="module")
def kazoo(ensemble):
    with kazoo_client(ensemble) as client:
        yield client


class Zabractl:
    def __init__(self, ensemble, path, *options):
        self._ensemble, self._arguments = ensemble, ["lock", path, *options]

    def __enter__(self):
        command = [*self._arguments, "--", "sh", "-c", "echo held; cat"]
        self._console = Console(zabractl(self._ensemble, *command))
        self._console.expect("^held\n")

    def __exit__(self, *_):
        self._console.close()

    def is_free(self):
        status = run(self._ensemble, *self._arguments, "--try", "--", "true").returncode
        assert status in (0, BUSY)
        return status == 0


class Kazoo:
    def __init__(self, lock):
        self._lock = lock

    def __enter__(self):
        self._lock.acquire(timeout=PATIENCE)

    def __exit__(self, *_):
        self._lock.release()

    def is_free(self):
        return self._lock.acquire(blocking=False) and self._lock.release()


class Curator:
    def __init__(self, ensemble, path):
        jars = ":".join(f"/usr/share/java/{name}.jar" for name in JARS)
        source = Path(__file__).with_name("CuratorLock.java")
        hosts = servers.hosts(ensemble)
        self._console = Console(
            ["java", "-XX:TieredStopAtLevel=1", "-cp", jars, source, hosts, path]
        )

    def __enter__(self):
        self._console.run("acquire", "^done acquire\n")

    def __exit__(self, *_):
        self._console.run("release", "^done release\n")

    def is_free(self):
        is_free = self._console.run("try", "^done try (true|false)\n")[0][1] == "true"
        if is_free:
            self.__exit__()
        return is_free

    def close(self):
        self._console.close()


@pytest.fixture(scope="module")
def locks(ensemble, kazoo):
    """Each kind of lock, all on one path."""
    path = "/mixed"
    kazoo.create(path)
    with closing(Curator(ensemble, path)) as curator:
        yield {
            "exclusive": Zabractl(ensemble, path),
            "shared": Zabractl(ensemble, path, "--shared"),
            "curator": curator,
            "kazoo": Kazoo(kazoo.Lock(path, extra_lock_patterns=["-lock-"])),
            "kazoo-read": Kazoo(kazoo.ReadLock(path, extra_lock_patterns=["-lock-"])),
            "kazoo-plain": Kazoo(kazoo.Lock(path)),
        }


@pytest.mark.parametrize(
    ("holder", "not_kept_out"),
    [
        ("exclusive", {"kazoo-plain"}),
        ("shared", {"shared", "kazoo-plain"}),
        ("curator", {"kazoo-plain"}),
        ("kazoo", {"curator"}),
        ("kazoo-read", {"shared", "curator", "kazoo", "kazoo-plain"}),
    ],
)
def test_who_keeps_out_whom(locks, holder, not_kept_out):
    """The table in docs/recipes.md."""
    others = [name for name in locks if name != holder or isinstance(locks[name], Zabractl)]
    with locks[holder]:
        assert {name for name in others if locks[name].is_free()} == not_kept_out


@pytest.mark.parametrize("other", ["kazoo", "curator"])
def test_contention_loses_no_increment(locks, ensemble, tmp_path, other):
    counter, turns = tmp_path / "counter", 20
    counter.write_text("0")

    def count(lock):
        for _ in range(turns):
            with lock:
                before = int(counter.read_text())
                time.sleep(0.02)
                counter.write_text(str(before + 1))

    contenders = [locks[other], Zabractl(ensemble, "/mixed"), Zabractl(ensemble, "/mixed")]
    with ThreadPoolExecutor(len(contenders)) as pool:
        list(pool.map(count, contenders))
    assert int(counter.read_text()) == turns * len(contenders)


def test_status_and_token(ensemble):
    script = "echo $ZABRA_FENCING_TOKEN; exit 3"
    first, second = (run(ensemble, "lock", "/new/lock", "--", "sh", "-c", script) for _ in "12")
    assert first.returncode == 3 and 0 < int(first.stdout) < int(second.stdout)
    assert run(ensemble, "lock", "/a", "--", "sh", "-c", "kill $$").returncode == 143
    assert run(ensemble, "lock", "/a", "--", "/missing").returncode == 127
    with Zabractl(ensemble, "/a"):
        assert run(ensemble, "lock", "/a", "--timeout=0.2", "--", "true").returncode == BUSY


def test_signals(ensemble, kazoo, tmp_path):
    note, script = tmp_path / "note", "trap 'exit 7' TERM; sleep 300 & echo $! > $0; wait"
    with started(ensemble, "lock", "/signals", "--", "sh", "-c", script, note) as holder:
        wait_until(lambda: any_runs(process_ids(note)))
        with started(ensemble, "lock", "/signals", "--", "true") as waiter:
            wait_until(lambda: len(kazoo.get_children("/signals")) == 2)
            waiter.terminate()
            assert waiter.wait(PATIENCE) == 143
        holder.terminate()
        assert holder.wait(PATIENCE) == 7
    wait_until(lambda: not any_runs(process_ids(note)))
    assert Zabractl(ensemble, "/signals").is_free()


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_command_ends_before_the_next_begins(ensemble, tmp_path, fate):
    note, lock = tmp_path / "note", ["--session-timeout=4", "lock", f"/{fate.name}"]
    with started(ensemble, *lock, "--", "sh", "-c", STUBBORN, note) as holder:
        ids = process_ids(note)
        holder.send_signal(fate)
        assert run(ensemble, *lock, "--", "true").returncode == 0
        assert not any_runs(ids)
        holder.send_signal(signal.SIGCONT)
        assert holder.wait(PATIENCE) == (LOST if fate == signal.SIGSTOP else -fate)


def test_command_outlasts_the_leader_but_not_the_quorum(tmp_path):
    note = tmp_path / "note"
    with (
        servers.running(servers.subject(), 3, tmp_path) as three,
        started(three, "lock", "/a", "--", "sh", "-c", STUBBORN, note) as holder,
    ):
        ids = process_ids(note)
        servers.in_mode(three, "leader").kill()
        # Longer than a holder goes without word from the ensemble.
        time.sleep(6)
        assert holder.poll() is None and not note.with_suffix(".term").exists()
        servers.in_mode(three, "leader").kill()
        cut_off = time.monotonic()
        assert holder.wait(PATIENCE) == LOST
        wait_until(lambda: not any_runs(ids))
        assert time.monotonic() - cut_off < 10, "the session could have expired"
        assert note.with_suffix(".term").exists()


def test_command_and_then_the_caller_can_read_the_terminal(ensemble):
    lock = zabractl(ensemble, "lock", "/tty", "--", "sh", "-c", "read a; echo got $a")
    ours, theirs = pty.openpty()
    script = ["setsid", "--ctty", "--wait", "sh", "-c", '"$@"; read b; echo then $b', "-", *lock]
    os.write(ours, b"one\ntwo\n")
    output = subprocess.check_output(script, stdin=theirs, timeout=PATIENCE)
    os.close(ours)
    os.close(theirs)
    assert output == b"got one\nthen two\n"


def test_elect_stands_by_again(ensemble, kazoo):
    def candidate(name):
        script = ["--", "sleep", "300"]
        return started(ensemble, "--session-timeout=4", "elect", "/e", "--id", name, *script)

    assert run(ensemble, "elect", "/e").returncode == 1
    with closing(Console(zabractl(ensemble, "elect", "/e", "--watch"))) as watch:
        watch.expect("^no leader\n")
        with candidate("a") as a:
            watch.expect(r"^leader=a token=\d+\n")
            with candidate("b") as b:
                wait_until(lambda: len(kazoo.get_children("/e")) == 2)
                a.send_signal(signal.SIGSTOP)
                watch.expect("^leader=b ")
                a.send_signal(signal.SIGCONT)
                b.terminate()
                watch.expect("^leader=a ")
        watch.terminate()


def test_group_and_watch(ensemble, kazoo):
    with closing(Console(zabractl(ensemble, "group", "list", "/g", "--watch"))) as roster:
        with started(ensemble, "group", "join", "/g", "a", "--data", "x\x1b\ty") as member:
            roster.expect("^a live data=base64:eBsJeQ==\n")
            assert run(ensemble, "group", "forget", "/g", "a").returncode == 2
            kazoo.delete(f"/g/a/{kazoo.get_children('/g/a')[0]}")
            roster.expect("^a down\na live ")
            member.terminate()
            roster.expect("^a down\n")
        assert run(ensemble, "group", "list", "/g", "--json").stdout == (
            '{"name":"a","state":"down"}\n'
        )
        roster.terminate()

    script = ["--", "sh", "-c", 'echo "ran for" $ZABRA_CHANGED']
    for command, patterns in [
        ([], ['^present /g/a version=0 data=""\n', '^changed /g version=1 data="x"\n']),
        (script, ["^ran for /g /g/a\n", "^ran for /g\n"]),
    ]:
        with closing(Console(zabractl(ensemble, "watch", "/g", *command))) as watch:
            watch.expect(patterns[0])
            kazoo.set("/g", b"x")
            watch.expect(patterns[1])
            watch.terminate()


def test_credentials_chroot_and_failures(ensemble, tmp_path):
    with kazoo_client(ensemble) as owner:
        owner.add_auth("digest", "me:hush")
        owner.create("/private", acl=CREATOR_ALL_ACL)
    file = tmp_path / "auth"
    file.write_text("me:hush\n")
    lock = ["lock", "/private", "--", "true"]
    assert run(ensemble, "--auth-file", file, *lock).returncode == 0
    assert run(ensemble, *lock, env={"ZABRA_AUTH": "me:hush"}).returncode == 0

    def failure(*arguments, **environment):
        command = [os.environ["COMPAT_ZABRACTL"], *arguments, *lock]
        result = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert result.returncode == 2 and result.stderr.count("\n") == 1
        assert "hush" not in result.stderr
        return result.stderr

    address = ensemble[0].address
    assert "ACL" in failure(ZABRA_SERVER=address)
    assert "USER:PASSWORD" in failure(ZABRA_SERVER=address, ZABRA_AUTH="hush")
    assert "chroot" in failure(f"--server={address}/missing")
    assert "no server" in failure(f"--server={servers.HOST}:{servers.free_ports(1)[0]}")
