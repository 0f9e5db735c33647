"""What a comparison consists of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ensemble import ZABRA, Product, tuned_zookeeper
from loads import Figures, Load

Unit = Literal["per_second", "microseconds", "bytes", "count"]
# Starts servers of its own.
Trial = Callable[[Product], Figures]


@dataclass(frozen=True)
class Goal:
    figure: str
    label: str
    unit: Unit
    # How many times better than ZooKeeper's the figure should be. None asks for a figure of zero.
    factor: float | None


@dataclass(frozen=True)
class Row:
    title: str
    # Rows that have the same source and set-up share their measurements.
    source: Load | Trial
    goals: list[Goal]
    zookeeper: Product = tuned_zookeeper()  # noqa: RUF009 (it is frozen)
    zabra: Product = ZABRA
    servers: int = 3
    # Measures what the disk or the kernel allows, in operations a second.
    limit: Callable[[], float] | None = None
    # The row that does the same at a tenth of the size.
    smaller: str | None = None
    # Run only when it is asked for.
    slow: bool = False


def rate(factor: float = 2) -> Goal:
    return Goal("per_second", "a second", "per_second", factor)


def time(figure: str, label: str, factor: float = 2) -> Goal:
    return Goal(figure, label, "microseconds", factor)


def memory(figure: str, label: str, factor: float = 2) -> Goal:
    return Goal(figure, label, "bytes", factor)
