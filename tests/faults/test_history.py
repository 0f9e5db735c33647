"""Recorded histories under kills, pauses and partitions."""

import pytest

from nemesis import Nemesis
from workload import Locker, Reader, Workload, Writer


@pytest.mark.parametrize("size", [3, 5])
def test_history_is_linearizable(cluster, rng, scale, size):
    cluster.start(size)
    first_epoch = cluster.epoch()
    workload = Workload(cluster, rng)
    nemesis = Nemesis(cluster, workload, rng)
    with workload.running([Writer] * size + [Reader] * size + [Locker] * 3):
        workload.wait_for_progress()
        nemesis.strike(rounds=scale if size == 3 else 1)
    workload.audit(rng.choice(cluster.members))
    cluster.check_replicas_equal()

    elections = cluster.epoch() - first_epoch
    print(workload.history.summary())
    print(f"{elections} elections, {nemesis.counts.total()} faults: {dict(nemesis.counts)}")
    assert elections >= 3, "the faults did not bite"
