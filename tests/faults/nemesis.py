"""The faults that are done to a running ensemble."""

import time
from collections import Counter

from network import both_ways
from session import TIMEOUT_SECONDS
from shell import wait_until

# Servers notice silence after a second.
SHORT_SECONDS = (0.2, 2.5)


class Nemesis:
    def __init__(self, cluster, workload, rng):
        self._cluster, self._workload, self._rng = cluster, workload, rng
        self._repairs, self._routes = [], []
        self.counts = Counter()

    def strike(self, rounds):
        """Each round has every fault once, and some meet a second one before they are healed."""
        faults = [
            self.kill_leader,
            self.kill_several,
            self.pause_leader,
            self.pause_follower,
            self.isolate_minority_with_leader,
            self.cut_one_link,
            self.deafen_leader,
            self.mute_leader,
            self.isolate_lock_holder,
            self.isolate_lock_holder_with_its_server,
        ]
        seconds = [self.kill_several, self.pause_follower, self.cut_one_link]
        for _ in range(rounds):
            for fault in self._rng.sample(faults, len(faults)):
                leader = self._cluster.leader()
                self._inflict(fault, leader)
                if self._rng.random() < 0.3:
                    self._inflict(self._rng.choice(seconds), leader)
                self._heal()

    def _inflict(self, fault, leader):
        self.counts[fault.__name__] += 1
        with (self._cluster.directory / "faults.txt").open("a") as log:
            print(f"{time.monotonic():.3f} {fault.__name__}, led by {leader}", file=log)
        followers = self._cluster.others(leader)
        self._rng.shuffle(followers)
        fault(leader, followers)
        time.sleep(self._rng.uniform(*SHORT_SECONDS))

    def _heal(self):
        self._cluster.network.drop([])
        for repair in self._repairs:
            repair()
        self._repairs, self._routes = [], []
        self._workload.may_unlock = True
        self._cluster.wait_until_serving()
        self._workload.wait_for_progress()

    def _drop(self, routes):
        self._routes += routes
        self._cluster.network.drop(self._routes)

    def _kill(self, members):
        for member in members:
            member.kill()
            if member.start not in self._repairs:
                self._repairs.append(member.start)

    def _pause(self, member):
        if member.start not in self._repairs:
            member.pause()
            self._repairs.append(member.resume)

    def kill_leader(self, leader, _followers):
        self._kill([leader])

    def kill_several(self, _leader, _followers):
        members = self._cluster.members
        self._kill(self._rng.sample(members, self._rng.randint(1, len(members))))

    def pause_leader(self, leader, _followers):
        self._pause(leader)
        time.sleep(1)

    def pause_follower(self, _leader, followers):
        self._pause(followers[0])

    def isolate_minority_with_leader(self, leader, followers):
        kept = len(followers) // 2 - 1
        self._drop(both_ways(_hosts([leader, *followers[:kept]]), _hosts(followers[kept:])))
        time.sleep(1)

    def cut_one_link(self, leader, followers):
        self._drop(both_ways([leader.host], [followers[0].host]))

    def deafen_leader(self, leader, followers):
        self._drop([(host, leader.host) for host in _hosts(followers)])

    def mute_leader(self, leader, followers):
        self._drop([(leader.host, host) for host in _hosts(followers)])

    def isolate_lock_holder(self, _leader, _followers):
        holder, _ = self._pin_lock()
        self._drop(both_ways([holder], _hosts(self._cluster.members)))
        time.sleep(TIMEOUT_SECONDS)

    def isolate_lock_holder_with_its_server(self, _leader, _followers):
        holder, server = self._pin_lock()
        self._drop(both_ways([holder, server.host], _hosts(self._cluster.others(server))))
        time.sleep(TIMEOUT_SECONDS + 1)

    def _pin_lock(self):
        """Has the lock's holder keep it, so that only an expiry can pass it on."""
        self._workload.may_unlock = False
        session = wait_until("a client holds the lock", self._workload.lock_holder).session
        return session.source, wait_until("the holder is connected", lambda: session.server)


def _hosts(members):
    return [member.host for member in members]
