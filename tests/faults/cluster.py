"""Zabra servers, each on a host of its own."""

import os
import secrets
import signal

from disk import Disk
from network import address
from servers import Server
from shell import wait_until

_SETTINGS = {
    "tickTime": 1000,
    "maxClientCnxns": 0,
    "4lw.commands.whitelist": "*",
    # So that faults meet snapshots, and a server that was away needs one.
    "snapCount": 500,
}


class Member(Server):
    def __init__(self, network, home, number, settings, disk_megabytes):
        self.number, self.data = number, home / "data"
        self.data.mkdir(parents=True)
        self.disk = Disk(self.data, disk_megabytes) if disk_megabytes else None
        (self.data / "myid").write_text(f"{number}\n")
        if self.disk:
            self.disk.flush()
        launcher = network.add_host(number)
        super().__init__("zabra", home, 2181, settings, host=address(number), launcher=launcher)

    def __repr__(self):
        return f"server {self.number}"

    def pause(self):
        """Returns once every thread has stopped."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        status = self.process.poll()
        super().kill()
        assert status in (None, -signal.SIGKILL), f"{self} exited:\n{self.log.read_text()[-2000:]}"

    def digest(self):
        """Its last zxid and the hash of its state; None while it does not serve."""
        zxid, colon, digest = self.ask("hash").partition(":")
        return (int(zxid, 16), int(digest)) if colon else None

    def wait_for_snapshot(self):
        before = set(self.data.rglob("*.snap"))
        wait_until(f"{self} takes a snapshot", lambda: set(self.data.rglob("*.snap")) - before)


class Cluster:
    def __init__(self, network, directory):
        self.network, self.directory, self.members = network, directory, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for member in self.members:
            Server.kill(member)
            if member.disk:
                member.disk.remove()

    def start(self, size, settings=None, disk_megabytes=None, peer_name=address):
        numbers = range(1, size + 1)
        settings = _SETTINGS | (settings or {})
        if size > 1:
            secret = settings["quorum.secretFile"] = self.directory / "quorum.secret"
            secret.write_text(secrets.token_hex())
            settings |= {f"server.{n}": f"{peer_name(n)}:2888:3888" for n in numbers}
        for n in numbers:
            home = self.directory / f"server-{n}"
            self.members.append(Member(self.network, home, n, settings, disk_megabytes))
        self.wait_until_serving()

    def wait_until_serving(self, members=None):
        for member in members or self.members:
            member.wait_until_serving()

    def others(self, *excluded):
        return [member for member in self.members if member not in excluded]

    def leader(self, members=None):
        def find():
            leading = ("leader", "standalone")
            return next((m for m in members or self.members if m.mode() in leading), None)

        return wait_until("a leader", find)

    def epoch(self, members=None):
        zxid, _ = wait_until("a leader that serves", lambda: self.leader(members).digest())
        return zxid >> 32

    def check_replicas_equal(self):
        self.wait_until_serving()

        def at_one_zxid():
            digests = [member.digest() for member in self.members]
            return all(digests) and len({zxid for zxid, _ in digests}) == 1 and digests

        digests = wait_until("every server reaches the same zxid", at_one_zxid)
        assert len(set(digests)) == 1, f"the replicas differ: {digests}"
