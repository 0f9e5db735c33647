"""A live ZooKeeper ensemble is taken over in place, written to, and handed back."""

import itertools
import os
import subprocess
import threading
from contextlib import ExitStack, contextmanager

import pytest
from kazoo.client import KazooClient, KazooState
from kazoo.exceptions import KazooException
from kazoo.protocol.serialization import Create
from kazoo.retry import KazooRetry
from kazoo.security import OPEN_ACL_UNSAFE, make_acl, make_digest_acl

import servers

pytestmark = pytest.mark.skipif(servers.subject() != "zabra", reason="needs both kinds of server")

SESSION_SECONDS = 120
# Snapshots come often, so that the newest was taken under load.
SETTINGS = {"snapCount": 200, "maxSessionTimeout": SESSION_SECONDS * 1000}
LOAD = "/load"
IN_FLIGHT = 50


@contextmanager
def connected(three, timeout=SESSION_SECONDS, **options):
    retry = KazooRetry(max_tries=-1, max_delay=0.5)
    client = KazooClient(servers.hosts(three), timeout, connection_retry=retry, **options)
    client.start(60)
    try:
        yield client
    finally:
        client.stop()
        client.close()


def tree_at(server):
    """Every node with its data, ACL and Stat. Each server stamps the config node itself."""
    with connected([server], auth_data=[("digest", "super:secret")]) as client:
        client.sync("/")
        nodes, level = {}, ["/"]
        while level:
            calls = (client.get_async, client.get_acls_async, client.get_children_async)
            asked = [(path, *(call(path) for call in calls)) for path in level]
            level = []
            for path, node, acl, children in asked:
                nodes[path] = node.get(), acl.get()[0]
                level += [f"{path.rstrip('/')}/{name}" for name in children.get()]
    del nodes["/zookeeper/config"]
    return nodes


def agreed_tree(three):
    first, *others = map(tree_at, three)
    assert all(other == first for other in others)
    return first


def without_load(tree):
    return {path: node for path, node in tree.items() if not path.startswith(LOAD)}


def fill(client, root):
    guarded = [make_digest_acl("bob", "secret", all=True), make_acl("ip", "10.0.0.0/8", read=True)]
    client.create(root, None)
    client.create(f"{root}/guarded", b"\x00\xff", acl=guarded)
    client.create(f"{root}/zoë€", b"x" * 100_000)
    client.create(f"{root}/mine", ephemeral=True)
    client.delete(client.create(f"{root}/item-", sequence=True))
    client.create(f"{root}/item-", sequence=True)
    client.set_acls(f"{root}/zoë€", [make_acl("world", "anyone", read=True)])
    multi = client.transaction()
    multi.create(f"{root}/multi")
    multi.set_data(root, b"set")
    multi.commit()
    client.create(f"/zookeeper/quota{root}/zookeeper_limits", b"count=9,bytes=-1", makepath=True)
    client.create(f"/zookeeper/quota{root}/zookeeper_stats", b"count=0,bytes=0")
    client.create(f"{root}/counted", b"12345")


def churn(client, acknowledged):
    """Creates nodes, and makes and removes a subtree over and over, until the servers die."""
    try:
        for turn in itertools.count():
            created = []
            for n in range(IN_FLIGHT // 5):
                created.append(client.create_async(f"{LOAD}/{turn}-{n}"))
                client.create_async(f"{LOAD}/again")
                client.create_async(f"{LOAD}/again/child")
                client.delete_async(f"{LOAD}/again/child")
                client.delete_async(f"{LOAD}/again")
            acknowledged.extend(result.get(timeout=10) for result in created)
    except (KazooException, client.handler.timeout_exception):
        client.stop()


def kill(three):
    for server in three:
        server.process.kill()
    for server in three:
        server.kill()


def start_as(kind, three):
    """Starts the other kind of server on the same files and ports."""
    for index, server in enumerate(three):
        home = server.log.parent
        settings = dict(line.split("=", 1) for line in (home / "zoo.cfg").read_text().splitlines())
        three[index] = servers.Server(kind, home, server.port, settings)
    for server in three:
        server.wait_until_serving()


def migrate(*arguments):
    command = [os.environ["COMPAT_ZABRACTL"], "migrate", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def contents(data_dirs):
    return {file: file.read_bytes() for data in data_dirs for file in data.glob("version-2/*")}


def test_a_live_ensemble_is_taken_over_and_handed_back(tmp_path):
    with servers.running("zookeeper", 3, tmp_path, SETTINGS) as three, ExitStack() as clients:
        data_dirs = [server.log.parent / "data" for server in three]
        veterans = [clients.enter_context(connected([server])) for server in three]
        sessions = [client.client_id for client in veterans]
        for index, client in enumerate(veterans):
            fill(client, f"/zookeeper-{index}")

        def assert_veterans_are_back():
            servers.wait_until(lambda: all(client.connected for client in veterans))
            assert [client.client_id for client in veterans] == sessions

        writer, acknowledged = clients.enter_context(connected(three)), []
        writer.create(LOAD)
        before = agreed_tree(three)
        load = threading.Thread(target=churn, args=(writer, acknowledged), daemon=True)
        load.start()
        servers.wait_until(lambda: len(acknowledged) > 300)
        kill(three)
        load.join()
        theirs = contents(data_dirs)
        for data in data_dirs:
            check = migrate("check", data.parent / "zoo.cfg")
            assert check.returncode == 0 and " 0 digests" not in check.stdout, check.stdout

        start_as("zabra", three)
        assert_veterans_are_back()
        taken = agreed_tree(three)
        assert without_load(taken) == without_load(before)
        assert set(acknowledged) <= set(taken)

        changed = threading.Event()
        veterans[0].get("/zookeeper-1", watch=lambda _: changed.set())
        veterans[1].set("/zookeeper-1", b"on Zabra")
        assert changed.wait(30)
        fill(veterans[2], "/zabra-veteran")
        newcomer, states = clients.enter_context(connected(three)), []
        newcomer.add_listener(states.append)
        fill(newcomer, "/zabra-newcomer")
        written = agreed_tree(three)
        leader = servers.in_mode(three, "leader").log.parent / "data"
        kill(three)
        assert contents(data_dirs) == theirs

        for data in data_dirs:
            (data / "version-2").rename(data / "version-2.before")
        back = migrate("back", leader, *data_dirs)
        assert back.returncode == 0, back.stderr
        start_as("zookeeper", three)
        assert_veterans_are_back()
        assert agreed_tree(three) == written
        servers.wait_until(lambda: KazooState.LOST in states)
        path = veterans[0].create("/zabra-veteran/item-", sequence=True)
        assert path.endswith("-0000000007")
        assert veterans[0].exists(path).czxid > max(node[1].mzxid for node, _ in written.values())

        clients.close()
        kill(three)
        check = migrate("check", data_dirs[0].parent / "zoo.cfg")
        assert check.returncode == 1 and "moved on" in check.stdout, check.stdout


def test_digests_that_zookeeper_forecasts_wrongly_do_not_stop_the_import(tmp_path):
    with servers.running("zookeeper", 1, tmp_path) as one:
        with connected(one) as client:
            # The flag of a container under the opcode of a plain create makes a plain node.
            request, result = (
                Create("/plain", b"", OPEN_ACL_UNSAFE, 4),
                client.handler.async_result(),
            )
            client._call(request, result)
            result.get()
            for n in range(200):
                client.set_async("/", b"%d" % n)
                client.create_async(f"/top-{n}")
            client.sync("/")
        written = agreed_tree(one)
        kill(one)
        start_as("zabra", one)
        assert agreed_tree(one) == written


def test_a_standalone_zookeeper_starts_from_data_that_began_on_zabra(tmp_path):
    with servers.running("zabra", 1, tmp_path, SETTINGS) as one:
        with connected(one) as client:
            fill(client, "/born-on-zabra")
        written, data = agreed_tree(one), one[0].log.parent / "data"
        kill(one)
        assert migrate("back", data, data).returncode == 0
        start_as("zookeeper", one)
        assert agreed_tree(one) == written
        with connected(one) as client:
            fill(client, "/back-on-zookeeper")
        written = agreed_tree(one)
        kill(one)
        for ours in ("state", "wal"):
            (data / ours).rename(data / f"{ours}.before")
        start_as("zabra", one)
        assert agreed_tree(one) == written
