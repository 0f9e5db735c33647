"""Turns measurements into ratios and verdicts, and prints them."""

import math
import statistics
from dataclasses import dataclass
from typing import Any

from loads import Figures
from rows import Goal, Row, Unit

# By row, then by product or LIMIT: the figures of its "runs", and perhaps a "failure".
Results = dict[str, dict[str, dict[str, Any]]]
LIMIT = "limit"
# Both products are held up by the machine if they reach this share of its limit.
_NEAR_LIMIT = 0.8


@dataclass
class Line:
    row: str
    figure: str
    label: str
    unit: Unit
    target: float | None
    runs: dict[str, list[float]]
    zookeeper: float | None = None
    zabra: float | None = None
    limit: float | None = None
    # The median of the runs' ratios, and the least and greatest of them.
    ratio: float | None = None
    spread: tuple[float, float] | None = None
    met: bool | None = None
    verdict: str = ""


def judge(rows: dict[str, Row], results: Results, worst_first: bool) -> list[Line]:
    measured = [name for name in rows if name in results]
    lines = [_judge(name, goal, results[name]) for name in measured for goal in rows[name].goals]
    if worst_first:
        lines.sort(key=lambda line: 0 if line.verdict == "FAILED" else line.ratio or math.inf)
    return lines


def _judge(name: str, goal: Goal, sides: dict[str, dict[str, Any]]) -> Line:
    runs = {product: [run[goal.figure] for run in side["runs"]] for product, side in sides.items()}
    line = Line(name, goal.figure, goal.label, goal.unit, goal.factor, runs)
    for product, figures in runs.items():
        # One lost connection in any run is a miss, which a median would hide.
        if figures:
            setattr(line, product, statistics.median(figures) if goal.factor else max(figures))
    pairs = list(zip(runs.get("zookeeper", []), runs.get("zabra", []), strict=False))
    if goal.factor is None:
        line.met = None if line.zabra is None else line.zabra == 0
    elif ratios := [_cost_ratio(peer, ours, goal.unit) for peer, ours in pairs if peer and ours]:
        line.ratio, line.spread = statistics.median(ratios), (min(ratios), max(ratios))
        line.met = line.ratio >= goal.factor
    line.verdict = {True: "met", False: "MISSED", None: ""}[line.met]
    if line.limit and line.zookeeper and line.ratio and line.ratio >= 1 and not line.met:
        line.verdict = "at the limit" if line.zookeeper >= _NEAR_LIMIT * line.limit else "MISSED"
    if any("failure" in side for side in sides.values()):
        line.verdict = "FAILED"
    return line


def _cost_ratio(figure: float, base: float, unit: Unit) -> float:
    """How many times worse `figure` is than `base`."""
    return base / figure if unit == "per_second" else figure / base


def brief(goal: Goal, figures: Figures) -> str:
    return f"{show(figures[goal.figure], goal.unit)} {goal.label}"


def print_all(rows: dict[str, Row], results: Results, lines: list[Line]) -> None:
    _print_ratios(rows, lines)
    _print_growth(rows, lines)
    for name in rows:
        for product, side in results.get(name, {}).items():
            if "failure" in side:
                print(f"\n{name} failed for {product}: {side['failure']}")


def _print_ratios(rows: dict[str, Row], lines: list[Line]) -> None:
    cells = [["row", "workload", "figure", "ZooKeeper", "", "Zabra", "", "ratio", "spread"]]
    cells[0] += ["target", "limit", ""]
    for line in lines:
        cells.append([line.row, rows[line.row].title, line.label])
        for product in ("zookeeper", "zabra"):
            cells[-1] += [show(getattr(line, product), line.unit), _deviation(line, product)]
        low, high = line.spread or (0, 0)
        cells[-1] += [
            "-" if line.ratio is None else f"{line.ratio:.2f}x",
            f"{low:.2f}-{high:.2f}" if low < high else "",
            "none" if line.target is None else f"{line.target:g}x",
            "" if line.limit is None else show(line.limit, line.unit),
            line.verdict,
        ]
    print_columns(cells, "<<<><><>>>><")


def _deviation(line: Line, product: str) -> str:
    """Half the range of the runs, as a share of their median."""
    runs, middle = line.runs.get(product, []), getattr(line, product)
    return f"±{(max(runs) - min(runs)) / 2 / middle:.0%}" if len(runs) > 1 and middle else ""


def _print_growth(rows: dict[str, Row], lines: list[Line]) -> None:
    by_name = {(line.row, line.figure): line for line in lines}
    cells = [["at ten times the size", "figure", "ZooKeeper's cost", "Zabra's cost"]]
    for name, row in rows.items():
        for goal in row.goals:
            pair = by_name.get((name, goal.figure)), by_name.get((row.smaller or "", goal.figure))
            if all(pair):
                cells.append([name, goal.label])
                for product in ("zookeeper", "zabra"):
                    large, small = (getattr(line, product) for line in pair)
                    grown = large and small and _cost_ratio(large, small, goal.unit)
                    cells[-1].append(f"{grown:.1f}x" if grown else "-")
    if len(cells) > 1:
        print()
        print_columns(cells, "<<>>")


def print_columns(cells: list[list[str]], sides: str) -> None:
    """Leaves out a column that has only its heading."""
    columns = zip(zip(*cells, strict=True), sides, strict=True)
    padded = [[f"{cell:{s}{max(map(len, c))}}" for cell in c] for c, s in columns if any(c[1:])]
    for line in zip(*padded, strict=True):
        print("  ".join(line).rstrip())


def show(value: float | None, unit: Unit) -> str:
    if value is None:
        return "-"
    if unit == "bytes":
        return f"{value / 1e6:,.1f} MB"
    if unit != "microseconds":
        return f"{value:,.0f}"
    if value < 1e3:
        return f"{value:.3g} us" if value < 100 else f"{value:.0f} us"
    return f"{value / 1e3:.2f} ms" if value < 1e6 else f"{value / 1e6:.2f} s"
