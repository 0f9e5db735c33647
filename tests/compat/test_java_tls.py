"""ZooKeeper's Java client over TLS, with stores that keytool wrote."""

from functools import partial

import pytest

import java_client
import servers
from certificates import SUFFIXES, Authority, prefixed

ALICE = "CN=alice,OU=Research\\, Development,O=Example,C=GB"
NETTY_SERVER = {"serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory"}
NETTY_CLIENT = {
    "clientCnxnSocket": "org.apache.zookeeper.ClientCnxnSocketNetty",
    "client.secure": "true",
}
REFUSED = "CONNECTIONLOSS"


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    with java_client.running(tmp_path_factory.mktemp("classes")) as client:
        yield client


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


def stores(authority, kind, subject, prefix="ssl"):
    return prefixed(prefix, authority.trust_store(kind), authority.key_store(kind, subject))


def secure_server(directory, settings):
    """A standalone server, and the address of its secure port."""
    port = servers.free_ports(1)[0]
    secure = {"secureClientPort": port, "secureClientPortAddress": servers.HOST}
    server = servers.running(servers.subject(), 1, directory, NETTY_SERVER | secure | settings)
    return server, f"{servers.HOST}:{port}"


@pytest.mark.parametrize("kind", SUFFIXES)
def test_certificate_is_an_identity(java, authority, tmp_path, kind):
    settings = stores(authority, kind, "CN=server") | {"ssl.enabledProtocols": "TLSv1.2,TLSv1.3"}
    server, address = secure_server(tmp_path, settings)
    alice = NETTY_CLIENT | stores(authority, kind, ALICE)
    bob = NETTY_CLIENT | stores(authority, "PEM", "CN=bob")
    with (
        server as (one,),
        java.session(address, alice) as owner,
        java.session(address, bob | {"ssl.enabledProtocols": "TLSv1.2"}) as stranger,
        java.session(one.address, {}) as plain,
    ):
        java_client.check_ownership(owner, stranger, f"x509:{ALICE}")
        assert plain("get", "/own") == "NOAUTH"


@pytest.mark.parametrize("client_auth", ["need", "want"])
def test_who_is_refused(java, authority, tmp_path, client_auth):
    settings = stores(authority, "PEM", "CN=server") | {"ssl.clientAuth": client_auth}
    server, address = secure_server(tmp_path, settings)
    trusting = NETTY_CLIENT | prefixed("ssl", authority.trust_store("PEM"))
    # It has the real one's name, so that the client does offer what it has signed.
    impostor = Authority(tmp_path)
    whoami = partial(java.whoami, address)
    with server:
        assert whoami({}) == REFUSED
        assert whoami(trusting | prefixed("ssl", impostor.key_store("PEM", ALICE))) == REFUSED
        assert whoami(trusting) == (REFUSED if client_auth == "need" else "ip:127.0.0.1")
        assert ALICE in whoami(trusting | prefixed("ssl", authority.key_store("PEM", ALICE)))


def test_one_port_for_both_on_an_encrypted_ensemble(java, authority, tmp_path):
    settings = {
        **NETTY_SERVER,
        "client.portUnification": "true",
        "authProvider.x509": "org.apache.zookeeper.server.auth.X509AuthenticationProvider",
        **stores(authority, "PKCS12", "CN=server"),
        "sslQuorum": "true",
        **stores(authority, "JKS", "CN=peer", prefix="ssl.quorum"),
    }
    alice = NETTY_CLIENT | stores(authority, "PEM", ALICE)
    with (
        servers.running(servers.subject(), 3, tmp_path, settings) as three,
        java.session(servers.hosts(three), alice) as owner,
        java.session(servers.hosts(three), {}) as plain,
    ):
        java_client.check_ownership(owner, plain, f"x509:{ALICE}")
        java_client.check_ownership_moves(owner, three)
