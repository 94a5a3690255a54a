# SPDX-License-Identifier: MIT
"""What the comparisons share: their options, their statistics and their tables."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from statistics import median


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is too few: give 1 or more")
    return int(text)


def new_parser(description: str | None, plot: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--runs", type=positive, default=5, help="of each measurement (5)")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="the tables with this in their title"
    )
    parser.add_argument("--plots", type=Path, metavar="FOLDER", help=f"write {plot} there")
    return parser


def ratio(samples: Iterable[float], others: Iterable[float]) -> float:
    """Run by run, since two medians may come from times when the machine's speed differed."""
    return float(median(a / b for a, b in zip(samples, others, strict=True)))


def rounded(number: float) -> str:
    return f"{number:,.{2 if number < 10 else 1 if number < 100 else 0}f}"


def with_spread(samples: Iterable[float]) -> str:
    ordered = sorted(samples)
    return f"{rounded(median(ordered))} ({rounded(ordered[0])}–{rounded(ordered[-1])})"


def size_name(size: int) -> str:
    return f"{size >> 20} MiB" if size >= 1 << 20 else f"{size >> 10} KiB"


def print_title(title: str) -> None:
    print(f"\n{title}\n")


def print_header(*columns: str) -> None:
    print_row(*columns)
    print_row("---", *["--:"] * (len(columns) - 1))


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)
