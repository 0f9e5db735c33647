"""The server under test answers random requests as a standalone ZooKeeper does.

`differential/tolerated.py` lists the differences that are allowed.
"""

from contextlib import closing, contextmanager

import pytest

import servers
from differential.lockstep import Difference, Lockstep
from differential.scenario import PROPERTIES, SETTINGS, Scenario
from differential.wire import Connection, Op

SIZES = {"standalone": 1, "follower": 3}
ERRORS = {0, -5, -6, -8, -101, -102, -103, -108, -110, -111, -114, -115, -121, -123}
EVENTS = {"created", "deleted", "data changed", "children changed"}
# A shorter run may miss some of the above by chance.
THOROUGH_STEPS = 2000


@contextmanager
def lockstep(directory, kind, mode="standalone", settings=SETTINGS):
    """Fresh servers, so that a seed alone decides what happens."""
    with (
        servers.running("zookeeper", 1, directory / "reference", SETTINGS, PROPERTIES) as reference,
        servers.running(kind, SIZES[mode], directory / "subject", settings, PROPERTIES) as subject,
        closing(Lockstep(reference[0].port, servers.in_mode(subject, mode).port)) as both,
    ):
        yield both


@pytest.mark.parametrize("mode", SIZES)
def test_same_answers(tmp_path, pytestconfig, mode, seed):
    steps = pytestconfig.getoption("steps")
    with lockstep(tmp_path, servers.subject(), mode) as both:
        # A ZooKeeper follower hangs or exits on a write that its leader cannot decode.
        malformed = (servers.subject(), mode) != ("zookeeper", "follower")
        scenario = Scenario(both, seed, malformed)
        try:
            scenario.run(steps)
        except Difference as difference:
            replay = (
                f"tests/compat/run differential --subject={servers.subject()}"
                f" --seed={seed} --steps={steps} -k {mode}"
            )
            report = f"seed {seed}: {difference}\nreplay: {replay}"
            raise pytest.fail.Exception(report, pytrace=False) from None
    if steps >= THOROUGH_STEPS:
        assert scenario.answered >= set(Op)
        assert scenario.errors >= ERRORS
        assert scenario.events >= EVENTS


def test_a_changed_setting_is_noticed(tmp_path):
    with (
        lockstep(tmp_path, "zookeeper", settings={**SETTINGS, "skipACL": "yes"}) as both,
        pytest.raises(Difference, match=r"ZooKeeper: .*(-102|'event'|:x')|subject: .*'event'"),
    ):
        Scenario(both, seed=1).run(THOROUGH_STEPS)


def alter_cversion(payload, _connection):
    is_lone_stat = len(payload) == 16 + 68 and payload[12:17] == bytes(5)
    return payload[:55] + bytes([payload[55] ^ 1]) + payload[56:] if is_lone_stat else payload


def drop_event(payload, connection):
    return connection.receive() if payload.startswith(b"\xff" * 4) else payload


@pytest.mark.parametrize(("tamper", "field"), [(alter_cversion, "cversion"), (drop_event, "event")])
def test_a_tampered_reply_is_noticed(tmp_path, monkeypatch, tamper, field):
    with lockstep(tmp_path, "zookeeper") as both:
        receive = Connection.receive

        def tampered(connection):
            payload = receive(connection)
            is_subject = connection.port == both.subject.port
            return tamper(payload, connection) if payload and is_subject else payload

        monkeypatch.setattr(Connection, "receive", tampered)
        with pytest.raises(Difference, match=f"differs in .*{field}"):
            Scenario(both, seed=1).run(THOROUGH_STEPS)
