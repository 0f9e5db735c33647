"""All servers lose power at once, and with it whatever they had not flushed."""

import time

import pytest

import checker
from workload import Workload, Writer

ROUNDS = 4


def cut_power_repeatedly(cluster, rng, size, rounds, settings=None):
    cluster.start(size, {"snapCount": 100} | (settings or {}), disk_megabytes=256)
    members = cluster.members
    workload = Workload(cluster, rng, value_bytes=4000)
    for member in members:
        member.disk.flush()
    for _ in range(rounds):
        with workload.running([Writer] * 6):
            workload.wait_for_progress()
            rng.choice(members).wait_for_snapshot()
            time.sleep(rng.uniform(0, 0.7))
            for member in members:
                member.pause()
            for member in members:
                member.disk.capture()
                member.kill()
        for member in members:
            member.disk.revert_to_capture()
        # Any majority must have every write, without help from the rest.
        majority = rng.sample(members, size // 2 + 1)
        for member in majority:
            member.start()
        cluster.wait_until_serving(majority)
        workload.audit(majority[0])
        for member in cluster.others(*majority):
            member.start()
        cluster.check_replicas_equal()
    print(f"{rounds} power cuts, {workload.history.summary()}")


@pytest.mark.parametrize("size", [1, 3])
def test_power_cut_loses_nothing(cluster, rng, scale, size):
    cut_power_repeatedly(cluster, rng, size, ROUNDS * scale)


@pytest.mark.parametrize("size", [1, 3])
def test_power_cut_loses_writes_without_flushes(cluster, rng, size):
    with pytest.raises(checker.Violation) as violation:
        cut_power_repeatedly(cluster, rng, size, ROUNDS, {"forceSync": "no"})
    print(f"as expected: {violation.value}")
    assert violation.value.rule == checker.LOST
