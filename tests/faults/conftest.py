"""The options, and what the test files share."""

import os
import random

import pytest

from cluster import Cluster
from network import Network
from shell import run


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=1, help="chooses the faults and the requests")
    parser.addoption("--long", action="store_true", help="four times the faults and power cuts")


def pytest_sessionstart():
    if "FAULTS_ISOLATED" not in os.environ:
        pytest.exit("these tests change mounts and networks; start them with tests/faults/run")
    run("ip link set lo up")
    run("mount --mkdir -t tmpfs namespaces /run/netns")


@pytest.fixture
def scale(request):
    return 4 if request.config.getoption("long") else 1


@pytest.fixture
def rng(request):
    seed = request.config.getoption("seed")
    print(f"--seed={seed}")
    return random.Random(f"{seed} {request.node.name}")


@pytest.fixture
def cluster(tmp_path):
    with Network() as network, Cluster(network, tmp_path) as cluster:
        yield cluster
