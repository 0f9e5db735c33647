"""Debian's build of the C client on three servers: its own shell, and `client.c`."""

import subprocess
from contextlib import closing
from pathlib import Path

import servers
from console import Console

CLI = "/usr/lib/zookeeper/bin/cli_mt"


def test_shell(ensemble):
    with closing(Console([CLI, "-h", servers.in_mode(ensemble, "follower").address])) as cli:
        cli.expect("^Got a new session id: 0x[0-9a-f]+\n")
        cli.run("create /c", r"^\[/c\]: rc = 0\n\tname = /c\n")
        cli.run("create +s /c/s", "^\tname = /c/s0000000000\n")
        cli.run("create2 +e /c/e", "^\tname = /c/e\n", "^\tephemeralOwner = [1-9a-f].*\n")
        cli.run("set /c hello", "^/c: rc = 0", "^\tversion=1\taversion=0\n")
        cli.run("get /c", "^ value_len = 5\nhello\n")
        cli.run("ls2 /c", "^\te\n", "^\ts0000000000\n", "^\tephemeralOwner = 0\n")
        cli.run("exists /missing", "^Error -101 for /missing\n")
        cli.run("wexists /c")
        cli.run("sync /c", r"^\[/c\]: rc = 0\n")
        cli.run("set /c again", "^Watcher CHANGED_EVENT state = CONNECTED_STATE for path /c\n")
        cli.run("delete /c", "^/c: rc = -111\n")
        cli.run("quit", r"^Quitting\.\.\.\n")


def test_library(tmp_path):
    source, program = Path(__file__).with_name("client.c"), tmp_path / "client"
    subprocess.check_call(["gcc", "-Wall", source, "-o", program, "-lzookeeper_mt", "-pthread"])
    with servers.running(servers.subject(), 3, tmp_path) as three:
        first, other = (server for server in three if server.mode() == "follower")
        with closing(Console([program, first.address, other.address])) as client:
            client.expect(
                "^synchronous calls\nasynchronous calls\nwatches\nmulti\nauthentication\n"
                "kill the first server\n"
            )
            first.kill()
            client.expect("^reconnection\n")
