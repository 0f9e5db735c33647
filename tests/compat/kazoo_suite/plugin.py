"""A pytest plugin that points kazoo's own test suite at the server under test."""

import os
from pathlib import Path

import servers
import zookeeper

# Features that Zabra does not have yet.
LEFT_OUT = {
    "SASL": "test_sasl.py",
    "TLS": "test_client.py::TestSSLClient",
    "reconfig": "test_client.py::TestReconfig",
    "read-only mode": "test_connection.py::TestReadOnlyMode",
}
# The harness spaces its three servers ten ports apart.
PORTS = 30


def pytest_configure(config):
    os.environ.update(
        PATH=f"{Path(__file__).parent}{os.pathsep}{os.environ['PATH']}",
        ZOOKEEPER_PORT_OFFSET=str(servers.free_ports(PORTS)[0]),
        ZOOKEEPER_VERSION=zookeeper.VERSION,
        # The harness wants somewhere to look for jars; the shim ignores what it finds.
        ZOOKEEPER_PATH=str(config.rootpath),
        # Without it the suite skips its check of the server's version.
        CI="true",
    )
    config.option.deselect = [f"kazoo/tests/{tests}" for tests in LEFT_OUT.values()]
