"""ZooKeeper's Java client logs in to three servers, by DIGEST-MD5 and by Kerberos."""

import os
from contextlib import contextmanager
from unittest import mock

import pytest

import java_client
import kdc
import servers

SERVICE = f"zookeeper/{servers.HOST}"
SETTINGS = {"authProvider.1": "org.apache.zookeeper.server.auth.SASLAuthenticationProvider"}
DIGEST = "org.apache.zookeeper.server.auth.DigestLoginModule required"
ANONYMOUS = {"sasl.client": "false"}


def jaas_property(file, **sections):
    file.write_text("".join(f"{name} {{\n  {login};\n}};\n" for name, login in sections.items()))
    return f"-Djava.security.auth.login.config={file}"


def login(section):
    return {"sasl.clientconfig": section, "server.principal": SERVICE}


@contextmanager
def running(directory, size, settings, properties):
    """Servers and a client that read one JAAS file."""
    with (
        servers.running(
            servers.subject(), size, directory, SETTINGS | settings, properties
        ) as started,
        java_client.running(directory, properties) as java,
    ):
        yield started, java


@pytest.fixture
def digest(tmp_path):
    return [
        jaas_property(
            tmp_path / "jaas.conf",
            Server=f'{DIGEST} user_alice="a secret" user_bob="another"',
            Alice=f'{DIGEST} username="alice" password="a secret"',
            Bob=f'{DIGEST} username="bob" password="another"',
            Wrong=f'{DIGEST} username="alice" password="another"',
        ),
        # The client will not use MD5 otherwise.
        "-Dzookeeper.fips-mode=false",
    ], "alice"


@pytest.fixture
def kerberos(tmp_path):
    def by_keytab(principal, name):
        return (
            "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true "
            f'keyTab="{realm.keytab(name)}" principal="{principal}"'
        )

    with (
        kdc.running(tmp_path, "EXAMPLE.ORG") as realm,
        mock.patch.dict(os.environ, realm.environment),
    ):
        realm.add("alice", "alice")
        jaas = jaas_property(
            tmp_path / "jaas.conf",
            Server=by_keytab(SERVICE, "server"),
            Alice=by_keytab("alice", "alice"),
            Bob=by_keytab("client", "client"),
        )
        yield [jaas, f"-Djava.security.krb5.conf={os.environ['KRB5_CONFIG']}"], "alice@EXAMPLE.ORG"


@pytest.mark.parametrize("mechanism", ["digest", "kerberos"])
def test_login_is_an_identity_on_every_server(request, tmp_path, mechanism):
    properties, alice = request.getfixturevalue(mechanism)
    with (
        running(tmp_path, 3, {}, properties) as (three, java),
        java.session(servers.hosts(three), login("Alice")) as owner,
    ):
        with java.session(servers.hosts(three), login("Bob")) as stranger:
            java_client.check_ownership(owner, stranger, f"sasl:{alice}")
        java_client.check_ownership_moves(owner, three)


@pytest.mark.parametrize(
    ("required", "anonymous"),
    [
        ("false", "ip:127.0.0.1"),
        ("true", "SESSIONCLOSEDREQUIRESASLAUTH"),
    ],
)
def test_who_is_refused(tmp_path, digest, required, anonymous):
    settings = {"sessionRequireClientSASLAuth": required}
    with running(tmp_path, 1, settings, digest[0]) as ((server,), java):
        assert java.whoami(server.address, login("Bob")) == "ip:127.0.0.1\tsasl:bob"
        assert java.whoami(server.address, ANONYMOUS) == anonymous
        assert java.whoami(server.address, login("Wrong")) == "AUTHFAILED"
