"""Keeps one product's warmed-up ensemble from one load to the next."""

import contextlib
from collections.abc import Iterator

from ensemble import Product, Server, running, settle
from loads import Load, Scale, bench_command, run_json


class Stage(contextlib.ExitStack):
    """Closing it stops the servers, and the next load starts others."""

    _servers: list[Server]
    _warmed: set[object]
    _setup: tuple[Product, int] | None = None

    @contextlib.contextmanager
    def turn(self, product: Product, size: int, load: Load) -> Iterator[tuple[list[Server], bool]]:
        """The servers, and whether the load is the first of its kind. They are quiet afterwards."""
        if self._setup != (product, size):
            self._start(product, size)
        kind = load.family or load
        yield self._servers, kind not in self._warmed
        self._warmed.add(kind)
        settle(self._servers)

    def _start(self, product: Product, size: int) -> None:
        self.close()
        self._servers, self._warmed = self.enter_context(running(product, size)), set()
        if seconds := Scale.seconds(product.first_warm_up):
            run_json(bench_command(self._servers, "set -k{10000} -w0", f"--duration={seconds}"))
            settle(self._servers)
        self._setup = (product, size)
        self.callback(setattr, self, "_setup", None)
