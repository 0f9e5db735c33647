"""Runs rows against both products, and keeps the results. It is the body of compare and wide."""

import argparse
import fnmatch
import json
import subprocess
import sys
import time
from dataclasses import asdict
from http.client import HTTPException
from pathlib import Path

import ensemble
import table
import zookeeper
from ensemble import Failure, Product
from loads import Figures, Load, Scale
from rows import Row
from stage import Stage
from table import LIMIT, Results

PRODUCTS = ("zookeeper", "zabra")


def main(description: str | None, rows: dict[str, Row], runs: int, worst_first: bool) -> None:
    options = _parse_arguments(description, rows, runs)
    if options.list:
        width = max(map(len, rows))
        print("\n".join(f"{name:{width}}  {row.title}" for name, row in rows.items()))
        return
    name = f"{Path(sys.argv[0]).name}-{time.strftime('%Y%m%d-%H%M%S')}.json"
    file = options.results or ensemble.results_directory() / name
    saved = json.loads(file.read_text()) if file.exists() else {"scale": options.scale, "rows": {}}
    if saved["scale"] != options.scale:
        sys.exit(f"{file} was measured with --scale {saved['scale']}; name another file")
    Scale.factor = options.scale
    chosen = {name: rows[name] for name in options.rows}
    results: Results = saved["rows"]
    try:
        if not options.show:
            print(f"results go to {file}", file=sys.stderr)
            products = [options.only] if options.only else list(PRODUCTS)
            _Run(chosen, results, file).measure(products, options.runs)
    finally:
        lines = table.judge(chosen, results, worst_first)
        if options.json:
            print(json.dumps([asdict(line) for line in lines], indent=2))
        else:
            table.print_all(chosen, results, lines)
    if not options.show and any(line.verdict == "FAILED" for line in lines):
        sys.exit(1)


def add_scale_option(parser: argparse.ArgumentParser) -> None:
    def fraction(text: str) -> float:
        if not 0 < float(text) <= 1:
            raise argparse.ArgumentTypeError("give a number above 0, up to 1")
        return float(text)

    about = "shrink sizes and times, to try out the script"
    parser.add_argument("--scale", type=fraction, default=1.0, metavar="FACTOR", help=about)


def _parse_arguments(about: str | None, rows: dict[str, Row], runs: int) -> argparse.Namespace:
    def row_names(text: str) -> list[str]:
        patterns = text.split(",")
        if unknown := [pattern for pattern in patterns if not fnmatch.filter(rows, pattern)]:
            raise argparse.ArgumentTypeError(f"no row matches {unknown[0]!r}; see --list")
        return [name for name in rows if any(fnmatch.fnmatch(name, p) for p in patterns)]

    parser = argparse.ArgumentParser(description=about)
    option = parser.add_argument
    usual = [name for name, row in rows.items() if not row.slow]
    option("--rows", type=row_names, default=usual, help="names or shell patterns, with commas")
    option("--list", action="store_true", help="name the rows, and run none")
    option("--runs", type=int, default=runs, metavar="N", help=f"medians of N runs ({runs})")
    option("--only", choices=PRODUCTS, help="measure one product")
    option("--results", type=Path, metavar="FILE", help="keep results here; run what it lacks")
    option("--show", action="store_true", help="print what --results holds, and run nothing")
    option("--json", action="store_true", help="print JSON, with every run's figure")
    add_scale_option(parser)
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be 1 or more")
    if options.show and not (options.results and options.results.exists()):
        parser.error("--show needs --results with a file that exists")
    return options


class _Run:
    def __init__(self, rows: dict[str, Row], results: Results, file: Path) -> None:
        self.rows, self.results, self.file = rows, results, file
        self.stages = {product: Stage() for product in PRODUCTS}
        self.began = time.monotonic()

    def measure(self, products: list[str], runs: int) -> None:
        """The products take turns within a row, so that the machine's drift falls on both."""
        ensemble.binary("zabra")
        if "zookeeper" in products:
            zookeeper.classpath()
        with self.stages["zookeeper"], self.stages["zabra"]:
            for name, row in self.rows.items():
                sides = self.results.setdefault(name, {})
                for side in sides.values():
                    side.pop("failure", None)
                for run in range(runs):
                    for product in [*products, *([LIMIT] if row.limit else [])]:
                        side = sides.setdefault(product, {"runs": []})
                        if len(side["runs"]) <= run and "failure" not in side:
                            self._add_run(name, product)

    def _add_run(self, name: str, product: str) -> None:
        row, side = self.rows[name], self.results[name][product]
        try:
            figures = self._shared(name, product) or self._measure(row, product)
            side["runs"].append(figures)
            news = ", ".join(table.brief(goal, figures) for goal in row.goals)
        except (Failure, OSError, HTTPException, subprocess.SubprocessError) as error:
            side["failure"] = str(error)
            news = f"FAILED: {error}"
            self.stages.get(product, Stage()).close()
        print(f"{time.monotonic() - self.began:5.0f} s  {name}, {product}: {news}", file=sys.stderr)
        draft = self.file.with_suffix(".tmp")
        draft.write_text(json.dumps({"scale": Scale.factor, "rows": self.results}, indent=1))
        draft.replace(self.file)

    def _shared(self, name: str, product: str) -> Figures | None:
        """The same run of an earlier row that measures the same thing."""

        def subject(row: Row) -> tuple[object, ...]:
            return row.source, row.servers, getattr(row, product, row.limit)

        run = len(self.results[name][product]["runs"])
        for other, row in self.rows.items():
            runs: list[Figures] = self.results.get(other, {}).get(product, {}).get("runs", [])
            if subject(row) == subject(self.rows[name]) and len(runs) > run:
                return runs[run]
        return None

    def _measure(self, row: Row, name: str) -> Figures:
        if name == LIMIT and row.limit:
            return {"per_second": row.limit()}
        product: Product = getattr(row, name)
        if isinstance(row.source, Load):
            with self.stages[name].turn(product, row.servers, row.source) as (servers, is_first):
                return row.source.measure(servers, is_first)
        for stage in self.stages.values():
            stage.close()
        ensemble.settle([])
        return row.source(product)
