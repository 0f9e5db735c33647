"""Debian's zkCli.sh, and with it the Java client, on three servers."""

from contextlib import ExitStack, closing

import pytest

import servers
from console import Console

ZKCLI = "/usr/share/zookeeper/bin/zkCli.sh"


@pytest.fixture
def shell(ensemble):
    """Opens a shell on the leader or on a follower."""
    with ExitStack() as stack:

        def open_shell(mode):
            command = [ZKCLI, "-server", servers.in_mode(ensemble, mode).address]
            console = stack.enter_context(closing(Console(command)))
            console.expect("state:SyncConnected type:None")
            return console

        yield open_shell


def event(kind, path):
    return f"^WatchedEvent state:SyncConnected type:Node{kind} path:{path}\n"


def test_nodes(shell):
    cli = shell("follower")
    cli.run("create /n first", "^Created /n\n")
    cli.run("create /n again", "^Node already exists: /n\n")
    cli.run("create /n/null", "^Created /n/null\n")
    cli.run("get /n/null", "^null\n")
    cli.run("create -s /n/s-", "^Created /n/s-0000000001\n")
    cli.run("create -e /n/e", "^Created /n/e\n")
    cli.run("create -e -s /n/es-", "^Created /n/es-0000000003\n")
    cli.run("create -c /n/c", "^Created /n/c\n")
    cli.run("create -t 600000 /n/t", "^Created /n/t\n")
    cli.run("create /n/e/child", "^Ephemerals cannot have children: /n/e/child\n")
    cli.run("ls /n", r"^\[c, e, es-0000000003, null, s-0000000001, t\]\n")
    cli.run("getAllChildrenNumber /n", "^6\n")
    cli.run("getEphemerals /n/es", r"^\[/n/es-0000000003\]\n")
    cli.run("stat /n/e", "^ephemeralOwner = 0x[1-9a-f]", "^numChildren = 0\n")
    cli.run("set -v 3 /n second", "^version No is not valid : /n\n")
    cli.run("set -v 0 /n second")
    cli.run("get -s /n", "^second\n", "^cversion = 6\ndataVersion = 1\n", "^numChildren = 6\n")
    cli.run("sync /n", "^Sync is OK\n")
    cli.run("delete /n", "^Node not empty: /n\n")
    cli.run("deleteall /n")
    cli.run("get /n", "^Node does not exist: /n\n")
    cli.run("config", r"^(server\.\d=127\.0\.0\.1:\d+:\d+:participant\n){3}version=0\n")


def test_acls(shell):
    cli = shell("leader")
    cli.run("create /own secret auth::cdrwa", "^Acl is not valid : /own\n")
    cli.run("addauth digest alice:a")
    cli.run("whoami", "^digest: alice\n", r"^ip: 127\.0\.0\.1\n")
    cli.run("create /own secret auth::cdrwa", "^Created /own\n")
    cli.run("getAcl /own", r"^'digest,'alice:\S{27}=\n: cdrwa\n")
    other = shell("follower")
    other.run("sync /", "^Sync is OK\n")
    other.run("get /own", "^Insufficient permission : /own\n")
    cli.run("setAcl -s /own auth::cdrwa,ip:127.0.0.1:r", "^aclVersion = 1\n")
    other.run("sync /", "^Sync is OK\n")
    other.run("get /own", "^secret\n")
    other.run("getAcl /own", "^'digest,'alice:x\n")
    other.run("set /own mine", "^Insufficient permission : /own\n")
    other.run("addauth digest super:secret")
    other.run("set -s /own mine", "^dataVersion = 1\n")


def test_watches_across_servers(shell):
    watcher, writer = shell("follower"), shell("leader")
    watcher.run("stat -w /w", "^Node does not exist: /w\n")
    writer.run("create /w one", "^Created /w\n")
    watcher.expect(event("Created", "/w"))
    watcher.run("get -w /w", "^one\n")
    watcher.run("ls -w /w", r"^\[\]\n")
    writer.run("set /w two")
    watcher.expect(event("DataChanged", "/w"))
    writer.run("create -e /w/e", "^Created /w/e\n")
    watcher.expect(event("ChildrenChanged", "/w"))
    watcher.run("removewatches /w -d", "No such watcher|NoWatcher")
    watcher.run("addWatch -m PERSISTENT_RECURSIVE /w")
    watcher.run("sync /", "^Sync is OK\n")
    writer.run("set /w/e three")
    watcher.expect(event("DataChanged", "/w/e"))
    writer.run("close")
    watcher.expect(event("Deleted", "/w/e"))
