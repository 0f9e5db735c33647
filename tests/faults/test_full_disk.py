"""One server's disk fills up under load, gets a little room, and then gets enough."""

import psutil
import pytest

from shell import wait_until
from workload import Workload, Writer

WATCH_SECONDS = 2


@pytest.mark.parametrize("role", ["standalone", "leader", "follower"])
def test_server_waits_out_a_full_disk(cluster, rng, role):
    cluster.start(1 if role == "standalone" else 3, disk_megabytes=256)
    victim = next(member for member in cluster.members if member.mode() == role)
    others = cluster.others(victim)
    workload = Workload(cluster, rng, value_bytes=30_000)
    first_epoch = cluster.epoch()
    with workload.running([Writer] * 6):
        workload.wait_for_progress()
        victim.disk.fill()
        wait_until_out_of_room(victim, times=1)
        check_waits_quietly(victim)
        if others:
            workload.wait_for_progress()

        # Enough to start, and not to last.
        victim.disk.free(megabytes=6)
        wait_until_out_of_room(victim, times=2)
        check_waits_quietly(victim)

        victim.disk.free()
        cluster.wait_until_serving()
        workload.wait_for_progress()
    workload.audit(victim)
    cluster.check_replicas_equal()
    print(f"{restarts(victim)} restarts, {workload.history.summary()}")
    if others:
        assert cluster.epoch() - first_epoch == (1 if role == "leader" else 0)


def restarts(member):
    return member.log.read_text().count("starting again")


def wait_until_out_of_room(member, times):
    def is_waiting():
        assert member.process.poll() is None, member.log.read_text()[-2000:]
        return member.log.read_text().count("waiting for room") >= times

    wait_until(f"{member} runs out of room", is_waiting)


def check_waits_quietly(member):
    process = psutil.Process(member.process.pid)
    before = restarts(member)
    percent = process.cpu_percent(interval=WATCH_SECONDS)
    assert percent < 10, f"{member} spins:\n{member.log.read_text()[-2000:]}"
    assert restarts(member) == before
