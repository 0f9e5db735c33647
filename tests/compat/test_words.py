"""The four-letter words have the layouts that tools written for ZooKeeper parse."""

import re
from contextlib import ExitStack, closing
from itertools import groupby

import pytest

import servers
from differential.requests import OPEN
from differential.side import Handshake, Side
from differential.wire import Op, Request

LONG_SESSIONS = {"maxSessionTimeout": Handshake.timeout_ms}
# What varies from server to server, and what stands for it in a shape.
VARIABLE = [
    (r"3\.9\.\d+-\S+, built on \d{4}-\d\d-\d\d \d\d:\d\d UTC", "<version>"),
    (r"(?<=Dir=)/.*", "<directory>"),
    (r"0x[0-9a-f]+", "<hex>"),
    (r"127\.0\.0\.1", "<host>"),
    (r"(?<![\w-])-?\d+(\.\d+)?", "<n>"),
]
# ZooKeeper has some 600 more, most of them about its own threads and queues.
MONITORED = {
    *("version", "server_state", "peer_state", "quorum_size", "uptime", "leader_uptime"),
    *("avg_latency", "min_latency", "max_latency", "packets_received", "packets_sent"),
    *("num_alive_connections", "outstanding_requests", "global_sessions", "local_sessions"),
    *("znode_count", "watch_count", "ephemerals_count", "approximate_data_size"),
    *("open_file_descriptor_count", "max_file_descriptor_count", "pending_syncs", "learners"),
    *("synced_followers", "synced_non_voting_followers", "synced_observers"),
    *("last_proposal_size", "min_proposal_size", "max_proposal_size"),
}


@pytest.fixture(scope="module")
def deployments(tmp_path_factory):
    """Servers by role and mode, each with a session that has an ephemeral node and a watch."""
    with ExitStack() as stack:
        started = {}
        for role, kind in (("reference", "zookeeper"), ("subject", servers.subject())):
            for size in (1, 3):
                home = tmp_path_factory.mktemp(role)
                group = stack.enter_context(servers.running(kind, size, home, LONG_SESSIONS))
                for mode in ["standalone"] if size == 1 else ["leader", "follower"]:
                    server = started[role, mode] = servers.in_mode(group, mode)
                    occupy(stack.enter_context(closing(Side(server.port))), f"/{mode}")
        yield started


def occupy(side, path):
    side.connect("client", servers.HOST, Handshake())
    requests = [Request(Op.CREATE, (path, b"data", OPEN, 1)), Request(Op.GET_DATA, (path, True))]
    assert [reply["error"] for reply in side.send("client", requests)["client"]] == [0, 0, 0]


@pytest.fixture(params=["standalone", "leader", "follower"])
def ask(request, deployments):
    """Gives ZooKeeper's answer to a word, and then the subject's."""
    pair = [deployments[role, request.param] for role in ("reference", "subject")]
    return lambda word: [server.ask(word) for server in pair]


def shape(text):
    for pattern, placeholder in VARIABLE:
        text = re.sub(pattern, placeholder, text)
    return text


def layout(text):
    """The shapes of the lines. Connections come in no order, so each kind is listed once."""
    lines = re.sub(r"lop=[A-Z]{2,4},", "lop=<op>,", shape(text)).split("\n")
    runs = groupby(lines, key=lambda line: line.startswith(" /"))
    return [line for is_client, run in runs for line in (sorted(set(run)) if is_client else run)]


def table(text, separator):
    return dict(line.partition(separator)[::2] for line in text.splitlines())


@pytest.mark.parametrize("word", ["srvr", "stat", "cons", "wchc", "wchp", "dirs", "conf", "gtmk"])
def test_same_layout(ask, word):
    expected, actual = ask(word)
    assert expected
    assert layout(actual) == layout(expected)


@pytest.mark.parametrize("word", ["ruok", "isro", "wchs", "stmk\0\0\0\0\0\0\0\7", "none"])
def test_same_text(ask, word):
    expected, actual = ask(word)
    assert actual == expected


def test_mntr(ask):
    expected, actual = (table(text, "\t") for text in ask("mntr"))
    assert next(iter(actual)) == "zk_version"
    assert [key for key, value in actual.items() if not (key.startswith("zk_") and value)] == []
    keys = {f"zk_{name}" for name in MONITORED}
    assert {key: shape(actual[key]) for key in keys & actual.keys()} == {
        key: shape(expected[key]) for key in keys & expected.keys()
    }
    for key in ("zk_znode_count", "zk_watch_count", "zk_ephemerals_count", "zk_global_sessions"):
        assert actual[key] == expected[key], key


def test_hash(ask):
    for text in ask("hash"):
        assert re.fullmatch(r"([0-9a-f]+: -?\d+\n)*", text)


def test_envi(ask):
    expected, actual = (table(text, "=") for text in ask("envi"))
    assert list(actual)[:2] == list(expected)[:2]
    assert shape(actual["zookeeper.version"]) == shape(expected["zookeeper.version"])
    assert actual.keys() >= {"host.name", "java.version", "os.name", "os.arch", "user.dir"}


def test_dump(ask):
    expected, actual = (
        re.fullmatch(
            r"SessionTracker dump:\n.*<hex>.*\nephemeral nodes dump:\n(.*)Connections dump:\n.*",
            shape(text),
            re.DOTALL,
        )
        for text in ask("dump")
    )
    assert actual, "a section is missing"
    assert sorted(actual[1].splitlines()) == sorted(expected[1].splitlines())


# Last, because they clear what the others show.
@pytest.mark.parametrize("word", ["srst", "crst"])
def test_resets(ask, word):
    expected, actual = ask(word)
    assert actual == expected
