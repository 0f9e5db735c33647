"""A pytest plugin that points kazoo's own test suite at the server under test."""

import logging
import os
from pathlib import Path
from unittest import mock

import pytest

import kdc
import servers
import zookeeper

# The harness spaces its three servers ten ports apart.
PORTS = 30
# Apart from where the KDC looks, since the harness leaves its ports unbound between classes.
PORT_RANGE = range(5_000, 10_000)


def pytest_configure(config):
    # The read-only test leaves its clients running, and they would complain on standard error.
    logging.getLogger("kazoo").addHandler(logging.NullHandler())
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):
        offset = int(os.environ["ZOOKEEPER_PORT_OFFSET"]) + PORTS * int(worker.removeprefix("gw"))
        os.environ["ZOOKEEPER_PORT_OFFSET"] = str(offset)
        return
    ports = servers.free_ports(PORTS * (config.option.numprocesses or 1), PORT_RANGE)
    os.environ.update(
        PATH=f"{Path(__file__).parent}{os.pathsep}{os.environ['PATH']}",
        ZOOKEEPER_PORT_OFFSET=str(ports[0]),
        ZOOKEEPER_VERSION=zookeeper.VERSION,
        # The harness wants somewhere to look for jars; the shim ignores what it finds.
        ZOOKEEPER_PATH=str(config.rootpath),
        # Without it the suite skips its check of the server's version.
        CI="true",
    )


@pytest.fixture(scope="class", autouse=True)
def realm(request, tmp_path_factory):
    if request.node.name != "TestSASLGSSAPIAuthentication":
        yield
        return
    with (
        kdc.running(tmp_path_factory.mktemp("realm")) as running,
        mock.patch.dict(os.environ, running.environment),
    ):
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """The suite skips whatever it lacks a module or a KDC for, which must not pass unseen."""
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"no test may be skipped: {report.longrepr}"
    return report
