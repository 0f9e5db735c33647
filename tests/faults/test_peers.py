"""Peers whose addresses change or go silent."""

import time

import pytest

from network import address, both_ways
from shell import run
from workload import Workload, Writer


@pytest.fixture
def hosts_file(tmp_path):
    path = tmp_path / "hosts"
    path.touch()
    run("mount --bind", path, "/etc/hosts")
    yield path
    run("umount /etc/hosts")


# Server 1 is dialled by both of the others, and server 3 dials both.
@pytest.mark.parametrize("number", [1, 3])
def test_peer_is_found_at_its_new_address(cluster, rng, hosts_file, number):
    def publish(addresses):
        hosts_file.write_text("".join(f"{at} peer-{n}.test\n" for n, at in addresses.items()))

    addresses = {n: address(n) for n in (1, 2, 3)}
    publish(addresses)
    cluster.start(3, peer_name="peer-{}.test".format)
    workload = Workload(cluster, rng)
    moved = cluster.members[number - 1]
    with workload.running([Writer] * 3):
        # The old address goes silent first, as when a machine is lost: nobody gets a reset.
        cluster.network.drop(both_ways([moved.host], addresses.values()))
        moved.kill()
        moved.host = address(50)
        run(f"ip -netns host{number} address add {moved.host}/24 dev eth0")
        run(f"ip -netns host{number} route replace 192.0.2.0/24 dev eth0 src {moved.host}")
        publish(addresses | {number: moved.host})
        moved.start()
        cluster.wait_until_serving()
        # Now each write needs the moved server.
        cluster.members[1].kill()
        workload.wait_for_progress()
    workload.audit(moved)


def test_silent_address_delays_no_election(cluster):
    # Whoever waited for a connection to the silent address would wait this long.
    timeout_seconds = 30
    cluster.start(5, {"quorum.timeoutMs": timeout_seconds * 1000})
    silent, *rest = cluster.members
    silent.kill()
    cluster.network.drop(both_ways([silent.host], [member.host for member in rest]))

    def check_election(event, voters, epoch):
        began = time.monotonic()
        while cluster.epoch(voters) == epoch:
            assert time.monotonic() - began < timeout_seconds, f"no election after {event}"
        seconds = time.monotonic() - began
        print(f"a new leader {seconds:.2f} s after {event}")
        assert seconds < timeout_seconds / 3

    epoch = cluster.epoch(rest)
    for member in rest:
        member.kill()
    for member in rest:
        member.start()
    check_election("a restart of the others", rest, epoch)

    cluster.wait_until_serving(rest)
    epoch, leader = cluster.epoch(rest), cluster.leader(rest)
    leader.kill()
    check_election("a kill of the leader", cluster.others(silent, leader), epoch)
