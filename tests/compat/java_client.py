"""ZooKeeper's Java client, as many sessions in one JVM."""

from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

import jvm
from console import Console
from servers import wait_until

ANSWER_SECONDS = 60


class JavaClient:
    def __init__(self, directory, properties=()):
        java = jvm.build([Path(__file__).with_name("Sessions.java")], directory)
        self._console = Console([*java, *properties, "Sessions"], ANSWER_SECONDS)
        self._names = count()

    @contextmanager
    def session(self, hosts, settings):
        """Yields a function that runs a command of Sessions.java, and gives its answer."""
        name = str(next(self._names))

        def ask(*words):
            return self._console.run("\t".join([name, *words]), "^answer (.*)\n")[0][1]

        ask("open", hosts, *(f"{key}={value}" for key, value in settings.items()))
        try:
            yield ask
        finally:
            ask("close")

    def whoami(self, hosts, settings):
        """The identities that a new session gets, or the error that it meets."""
        with self.session(hosts, settings) as ask:
            return ask("whoami")

    def close(self):
        self._console.close()


def running(directory, properties=()):
    return closing(JavaClient(directory, properties))


def check_ownership(owner, stranger, identity):
    """The owner has the identity and the stranger lacks it, in name and in effect."""
    assert owner("whoami").split("\t") == ["ip:127.0.0.1", identity]
    assert owner("create", "/own") == "OK"
    assert owner("acl", "/own") == identity
    assert owner("watch", "/own") == "OK"
    # Many TLS records, in each direction.
    large = "".join(f"{n:07}" for n in range(100_000))
    assert owner("set", "/own", large) == "OK"
    assert owner("event") == "NodeDataChanged"
    assert owner("get", "/own") == large
    assert stranger("get", "/own") == "NOAUTH"


def check_ownership_moves(owner, ensemble):
    """The session and its identity outlast each server in turn, the leader among them."""
    for server in ensemble:
        server.kill()
        wait_until(lambda mark=server.address: owner("set", "/own", mark) == "OK", pause=0.1)
        server.start()
        server.wait_until_serving()
