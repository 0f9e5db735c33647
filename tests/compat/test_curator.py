"""Curator's recipes, all at work at once while the leader is killed, twice.

The recipes' assertions are in curator/. Each also fails if it stalls or loses a session.
"""

import re
from contextlib import closing
from pathlib import Path

import pytest

import jvm
import servers
from console import Console

RECIPES = (
    *("mutex", "read-write-lock", "semaphore", "leader-latch", "leader-selector"),
    *("curator-cache", "tree-cache", "path-children-cache", "node-cache", "service-discovery"),
    *("queue", "priority-queue", "barrier", "double-barrier", "atomic-long", "shared-count"),
)
JARS = ("curator-recipes", "curator-x-discovery", "jackson-core", "jackson-databind")
# Longer than a recipe waits before it reports a stall.
ANSWER_SECONDS = 150


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    sources = Path(__file__).with_name("curator").glob("*.java")
    java = jvm.build(sources, tmp_path_factory.mktemp("classes"), JARS)
    home = tmp_path_factory.mktemp("ensemble")
    with servers.running(servers.subject(), 3, home) as three:
        command = [*java, "Main", servers.hosts(three), ",".join(RECIPES)]
        with closing(Console(command, ANSWER_SECONDS)) as curator:

            def run(line):
                return curator.run(line, f"(?s)\\A.*^done {line}\n")[0][0]

            output = run("progress")
            first = servers.in_mode(three, "leader")
            first.kill()
            output += run("progress")
            # The second kill leaves a quorum only if the first leader has caught up.
            first.start()
            first.wait_until_serving()
            servers.in_mode(three, "leader").kill()
            output += run("progress") + run("finish")
    print(output)
    return dict(re.findall(r"^result (\S+) (.*)", output, re.M))


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipe_outlasts_the_leader(results, recipe):
    assert re.fullmatch(r"passed steps=.* disconnections=[1-9]\d*", results[recipe])
