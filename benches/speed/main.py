"""Measures a release build of the processor, checks the keys that it writes, and prints a Markdown table."""

import argparse
import statistics
from collections.abc import Callable, Iterator
from dataclasses import astuple
from itertools import chain
from pathlib import Path

import includes
import index
import mysql
import network
import postgres
import scaling
import streams
import verify
from chart import chart
from rig import Result, Usage

# It takes the number of rows and of runs.
Part = Callable[[int, int], Iterator[Result]]


def repeated(measure: Callable[[int], Iterator[Result]]) -> Part:
    return lambda count, runs: chain.from_iterable(measure(count) for _ in range(runs))


PARTS: dict[str, tuple[Part, int]] = {
    "baseline": (streams.against_baseline, 200_000),
    "postgres": (postgres.one_table, 1_000_000),
    "mysql": (mysql.one_table, 1_000_000),
    "jobs": (repeated(streams.other_jobs), 200_000),
    "cores": (repeated(streams.heavy_job), 100_000),
    "tables": (repeated(postgres.many_tables), 500_000),
    "large-stream": (repeated(streams.ten_times), 200_000),
    "large-postgres": (repeated(postgres.ten_times), 1_000_000),
}
FIGURES: dict[str, Callable[[], Iterator[tuple[str, float]]]] = {
    "network": lambda: network.report(300_000),
    "lag": lambda: chain(postgres.lag(), mysql.lag()),
}
HEADING = (
    "| Work | Rows | Rows a second | µs of CPU a row | Less CPU than the baseline | Time over the floor's | Peak MB |"
)


def line(result: Result) -> str:
    ours, baseline = result.ours, result.baseline
    cells = [
        result.name,
        f"{result.rows:,}",
        f"{round(result.rows / ours.seconds, -3):,.0f}",
        f"{ours.cpu_seconds / result.rows * 1e6:.1f}",
        f"{baseline.cpu_seconds / ours.cpu_seconds:.1f}x" if baseline else "",
        f"{ours.seconds / result.floor_seconds:.2f}x",
        f"{ours.megabytes:.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def median_usage(runs: list[Usage]) -> Usage:
    return Usage(*(statistics.median(figures) for figures in zip(*map(astuple, runs), strict=True)))


def median(runs: list[Result]) -> Result:
    baselines = [run.baseline for run in runs if run.baseline]
    ours, floor = median_usage([run.ours for run in runs]), statistics.median(run.floor_seconds for run in runs)
    return Result(runs[0].name, runs[0].rows, ours, floor, median_usage(baselines) if baselines else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [
        *PARTS,
        *FIGURES,
        "index",
        "large-index",
        "includes",
        "large-includes",
        "pgsync",
        "verify",
        "scaling",
        "idle",
    ]
    parser.add_argument("--only", choices=names, nargs="+", default=names)
    parser.add_argument("--chart", type=Path, help="an SVG file for the comparison with the baseline")
    parser.add_argument("--runs", type=int, default=1, help="the table, the lag and the network give their median")
    args = parser.parse_args()
    print(HEADING, "|---|" + "---:|" * 6, sep="\n")
    results = []
    for measure, count in (part for name, part in PARTS.items() if name in args.only):
        by_name: dict[str, list[Result]] = {}
        for result in measure(count, args.runs):
            by_name.setdefault(result.name, []).append(result)
        for result in map(median, by_name.values()):
            print(line(result), flush=True)
            results.append(result)
    if args.chart and "baseline" in args.only:
        args.chart.write_text(chart(results))
    for figures in (figures for name, figures in FIGURES.items() if name in args.only):
        print()
        for runs in zip(*(list(figures()) for _ in range(args.runs)), strict=True):
            print(f"{runs[0][0]}: {statistics.median(figure for _, figure in runs):.1f}", flush=True)
    reports = {
        "index": index.report(200_000),
        "large-index": index.report(2_000_000),
        "includes": includes.report(100_000),
        "large-includes": includes.large_load(1_000_000),
        "pgsync": includes.pgsync(100_000),
        "verify": verify.report(1_000_000),
    }
    for name in (name for name in reports if name in args.only):
        print()
        for text in reports[name]:
            print(text, flush=True)
    if "scaling" in args.only:
        print("", *scaling.table(), sep="\n")
    if "idle" in args.only:
        print("", *postgres.idling(), sep="\n")


if __name__ == "__main__":
    main()
