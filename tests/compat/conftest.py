"""The options and the servers that the test files share."""

import pytest

import servers

pytest.register_assert_rewrite("java_client")

DEFAULT_SEEDS = range(1, 5)
DEFAULT_STEPS = 2500


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, action="append", help="a differential run; repeatable")
    parser.addoption("--steps", type=int, default=DEFAULT_STEPS, help="the length of each run")


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", metafunc.config.getoption("seed") or DEFAULT_SEEDS)


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory):
    """Three servers of the kind under test."""
    with servers.running(servers.subject(), 3, tmp_path_factory.mktemp("ensemble")) as three:
        yield three
