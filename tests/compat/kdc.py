"""A throw-away Kerberos realm, served by Debian's KDC on loopback."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import servers

DEBIAN_PACKAGES = ("krb5-kdc", "krb5-admin-server", "krb5-user")
# What `--features kerberos` needs.
BUILD_PACKAGES = ("libkrb5-dev", "libclang-dev", "pkg-config")

_START_SECONDS = 30
_CONFIG = """\
[libdefaults]
    default_realm = {name}
    dns_lookup_kdc = false
    dns_lookup_realm = false
    dns_canonicalize_hostname = false
    qualify_shortname = ""
    rdns = false
    udp_preference_limit = 1
[realms]
    {name} = {{
        kdc = {address}
        kdc_listen = {address}
        kdc_tcp_listen = {address}
        database_name = {directory}/principals
        key_stash_file = {directory}/stash
    }}
[logging]
    kdc = FILE:{directory}/kdc.log
"""


@dataclass
class Realm:
    name: str
    directory: Path

    @property
    def environment(self) -> dict[str, str]:
        """Points clients, servers and kazoo's tests at this realm, and at nothing else."""
        return {
            "KRB5_CONFIG": str(self.directory / "krb5.conf"),
            "KRB5_KDC_PROFILE": str(self.directory / "krb5.conf"),
            "KRB5CCNAME": f"FILE:{self.directory / 'tickets'}",
            "KRB5RCACHEDIR": str(self.directory),
            "KRB5_TEST_ENV": str(self.directory),
        }

    def keytab(self, name: str) -> Path:
        return self.directory / f"{name}.keytab"

    def add(self, principal: str, keytab: str) -> None:
        self._run("/usr/sbin/kadmin.local", "addprinc", "-randkey", principal)
        self.renew_key(principal, keytab)

    def renew_key(self, principal: str, keytab: str) -> None:
        self._run("/usr/sbin/kadmin.local", "ktadd", "-k", str(self.keytab(keytab)), principal)

    def log_in(self, principal: str, keytab: str) -> None:
        """Replaces the tickets of all clients that have the realm's environment."""
        self._run("/usr/bin/kinit", "-kt", str(self.keytab(keytab)), principal)

    def _run(self, *command: str) -> None:
        environment = os.environ | self.environment
        subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL, timeout=60)


@contextmanager
def running(directory: Path, name: str = "KAZOOTEST.ORG") -> Iterator[Realm]:
    """Has `zookeeper/127.0.0.1` in server.keytab, and `client` in client.keytab and logged in."""
    realm = Realm(name, directory)
    address = f"{servers.HOST}:{servers.free_ports(1)[0]}"
    config = _CONFIG.format(name=name, address=address, directory=directory)
    (directory / "krb5.conf").write_text(config)
    realm._run("/usr/sbin/kdb5_util", "create", "-s", "-P", os.urandom(16).hex())
    realm.add(f"zookeeper/{servers.HOST}", "server")
    realm.add("client", "client")
    with subprocess.Popen(["/usr/sbin/krb5kdc", "-n"], env=os.environ | realm.environment) as kdc:
        try:
            deadline, log = time.monotonic() + _START_SECONDS, directory / "kdc.log"
            while not log.exists() or "commencing operation" not in log.read_text():
                if kdc.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"the KDC did not start; see {log}")
                time.sleep(0.02)
            realm.log_in("client", "client")
            yield realm
        finally:
            kdc.kill()
