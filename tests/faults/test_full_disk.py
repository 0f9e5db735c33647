"""One server's disk fills up under load, gets a little room, and then gets enough."""

import psutil
import pytest

from shell import wait_until
from workload import Workload, Writer

WATCH_SECONDS = 2
NO_ROOM = "No space left on device"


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
        wait_for_log(victim, "waiting for room")
        check_waits_quietly(victim)
        if others:
            workload.wait_for_progress()

        # Enough to start, and not to last.
        victim.disk.free(megabytes=6)
        wait_for_log(victim, "waiting for room", times=2)
        check_waits_quietly(victim)

        victim.disk.free()
        cluster.wait_until_serving()
        workload.wait_for_progress()
    workload.audit(victim)
    cluster.check_replicas_equal()
    print(workload.history.summary())
    if others:
        assert cluster.epoch() - first_epoch == (1 if role == "leader" else 0)


def test_follower_waits_for_room_for_the_leaders_snapshot(cluster, rng):
    cluster.start(3, {"snapCount": 100}, disk_megabytes=256)
    leader, first_epoch = cluster.leader(), cluster.epoch()
    victim = cluster.others(leader)[0]
    workload = Workload(cluster, rng)
    victim.kill()
    # Random, so that the snapshot cannot be compressed into the room that is left.
    workload.plant({f"/bulk-{n}": rng.randbytes(1_000_000) for n in range(10)})
    victim.disk.fill()
    victim.disk.free(megabytes=8)
    with workload.running([Writer] * 3):
        # The leader keeps its log back to the third of them.
        for _ in range(5):
            leader.wait_for_snapshot()
    victim.start()
    wait_for_log(victim, "cannot store the leader's snapshot")
    check_waits_quietly(victim)

    victim.disk.free()
    cluster.wait_until_serving()
    workload.audit(victim)
    cluster.check_replicas_equal()
    assert cluster.epoch() == first_epoch


def wait_for_log(member, text, times=1):
    def is_logged():
        assert member.process.poll() is None, member.log.read_text()[-2000:]
        return member.log.read_text().count(text) >= times

    wait_until(f"{member} logs {text!r}", is_logged)


def check_waits_quietly(member):
    process = psutil.Process(member.process.pid)
    before = member.log.read_text()
    percent = process.cpu_percent(interval=WATCH_SECONDS)
    news = member.log.read_text().removeprefix(before)
    assert percent < 10 and NO_ROOM not in news, f"{member} spins at {percent}%:\n{news[-2000:]}"
