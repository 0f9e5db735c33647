"""Kerberos logins by kazoo and the Java client, and the ids that they come to."""

import os
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from unittest import mock

import pytest
from kazoo.client import KazooClient
from kazoo.exceptions import AuthFailedError
from kazoo.security import CREATOR_ALL_ACL

import kdc
import servers
import zookeeper
from console import Console

SERVICE = f"zookeeper/{servers.HOST}"
PROVIDER = "org.apache.zookeeper.server.auth.SASLAuthenticationProvider"


@pytest.fixture(scope="module")
def realm(tmp_path_factory):
    with kdc.running(tmp_path_factory.mktemp("realm"), "EXAMPLE.ORG") as realm:
        realm.add("hbase/worker1", "hbase")
        realm.add(f"other/{servers.HOST}", "server")
        with mock.patch.dict(os.environ, realm.environment):
            yield realm


def java_properties(realm, jaas, section, principal, keytab):
    jaas.write_text(
        f"{section} {{ com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true "
        f'storeKey=true keyTab="{realm.keytab(keytab)}" principal="{principal}"; }};'
    )
    return [
        f"-Djava.security.auth.login.config={jaas}",
        f"-Djava.security.krb5.conf={realm.environment['KRB5_CONFIG']}",
    ]


@pytest.fixture
def start(realm, tmp_path):
    with ExitStack() as stack:

        def start_server(settings=None, keytab="server"):
            settings = {"authProvider.1": PROVIDER, **(settings or {})}
            properties = java_properties(realm, tmp_path / "jaas.conf", "Server", SERVICE, keytab)
            running = servers.running(servers.subject(), 1, tmp_path, settings, properties)
            return stack.enter_context(running)[0]

        yield start_server


def own_id(server, **options):
    """The id that `auth` stands for, after a login with the current ticket."""
    client = KazooClient(server.address, sasl_options={"mechanism": "GSSAPI", **options})
    try:
        client.start(timeout=60)
        path = client.create("/own-", acl=CREATOR_ALL_ACL, sequence=True)
        ((entry,), _) = client.get_acls(path)
        assert entry.id.scheme == "sasl"
        return entry.id.id
    finally:
        client.stop()
        client.close()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "hbase/worker1@EXAMPLE.ORG"),
        ({"kerberos.removeHostFromPrincipal": "true"}, "hbase@EXAMPLE.ORG"),
        (
            {
                "kerberos.removeRealmFromPrincipal": "true",
                "security.auth_to_local": "RULE:[2:$1@$0](hbase@.*)s/.*/tables/ DEFAULT",
            },
            "tables/worker1",
        ),
    ],
)
def test_names(realm, start, settings, expected):
    realm.log_in("hbase/worker1", "hbase")
    assert own_id(start(settings)) == expected


def test_many_at_once_and_none_as_another_user(realm, start):
    server = start()
    realm.log_in("client", "client")
    with ThreadPoolExecutor(20) as pool:
        ids = pool.map(lambda n: own_id(server, authorization_id=f"user{n}"), range(20))
        assert set(ids) == {"client@EXAMPLE.ORG"}


def test_a_ticket_for_another_service_in_the_keytab_is_refused(realm, start):
    with pytest.raises(AuthFailedError):
        own_id(start(), service="other")


def test_nothing_runs_while_a_token_is_judged_or_after_it_fails(start):
    def frame(body):
        return struct.pack(">i", len(body)) + body

    server = start()
    with socket.create_connection((server.host, server.port), 30) as connection:
        replies = connection.makefile("rb")
        connection.sendall(frame(struct.pack(">iqiq", 0, 0, 30_000, 0) + frame(bytes(16))))
        replies.read(*struct.unpack(">i", replies.read(4)))
        login, ping = struct.pack(">ii", 1, 102) + frame(b"no ticket"), struct.pack(">ii", -2, 11)
        connection.sendall(frame(login) + frame(ping))
        assert replies.read() == frame(struct.pack(">iqii", 1, 0, -115, -1))


def test_a_new_key_needs_no_restart(realm, start):
    server = start()
    realm.renew_key(SERVICE, "server")
    realm.log_in("client", "client")
    assert own_id(server) == "client@EXAMPLE.ORG"


def test_a_keytab_without_the_principal_stops_the_start(start):
    with pytest.raises(RuntimeError, match=r"check keyTab and principal|LoginException"):
        start(keytab="client")


def test_java_client(realm, start, tmp_path):
    server = start({"sessionRequireClientSASLAuth": "true"})
    command = [
        "java",
        *java_properties(realm, tmp_path / "client.conf", "Client", "hbase/worker1", "hbase"),
        f"-Dzookeeper.server.principal={SERVICE}",
        *("-cp", zookeeper.classpath(), "org.apache.zookeeper.ZooKeeperMain"),
        *("-server", server.address),
    ]
    with closing(Console(command)) as cli:
        cli.expect("state:SaslAuthenticated")
        cli.run("whoami", "^sasl: hbase/worker1@EXAMPLE.ORG\n")
