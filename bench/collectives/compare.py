# SPDX-License-Identifier: MIT
"""Runs rdzv's collectives and launcher in turn with Open MPI's, and prints the times as tables."""

import contextlib
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import driver_calls
from driver import (
    new_parser,
    print_header,
    print_row,
    print_title,
    ratio,
    rounded,
    size_name,
    with_spread,
)
from launchers import CORES, Command, Launchers, Nodes, busy_process, on_cores, two_nodes

PLOT = "bandwidth.svg"
PEER = "Open MPI"
FLOOR = "memcpy"
MPI_PROGRAM = "bench/collectives/measure-mpi"
RDZV_PROGRAM = "bench/collectives/measure-rdzv"
LAUNCH_TITLE = "launching 4 ranks of true"
LAUNCHES_PER_RUN = 4
NEIGHBOUR_TITLE = "1 KiB all-reduce, 2 ranks beside a busy process"

Samples = dict[int, list[float]]  # Microseconds in each run, by size.


@dataclass(frozen=True)
class Work:
    operation: str
    setting: str
    buffers: tuple[str, ...]  # rdzv's entrants. Open MPI has plain ones.
    ranks: int = 2
    data: str = "unchanged"
    size: int | None = None  # In place of the whole range.
    spans_nodes: bool = False
    is_headline: bool = False  # It is plotted, and compared with memcpy if it only copies.

    @property
    def title(self) -> str:
        return f"{self.operation}, {self.ranks} ranks {self.setting}"


def all_work() -> list[Work]:
    both = ("window", "plain")
    return [
        work
        for operation in ("all-to-all", "all-reduce")
        for work in (
            Work(operation, "on one node", ("window", "mixed", "plain"), is_headline=True),
            Work(operation, "that rewrite their data", both, data="rewritten"),
            Work(operation, f"on {CORES} cores", both, ranks=8),
            Work(operation, "in two namespaces", ("plain",), spans_nodes=True),
        )
    ] + [Work("one-part", "in an all-to-allv", both, ranks=32, size=64 << 20)]


def entrants_of(launchers: Launchers, work: Work, nodes: Nodes | None) -> dict[str, list[Command]]:
    sizes = [str(work.size)] if work.size else []

    def ours(operation: str, buffers: str) -> list[Command]:
        program = [launchers.built(RDZV_PROGRAM), operation, buffers, work.data, *sizes]
        return launchers.rdzv(work.ranks, program, nodes)

    entrants = {buffers: ours(work.operation, buffers) for buffers in work.buffers}
    theirs = [launchers.built(MPI_PROGRAM), work.operation, "plain", work.data, *sizes]
    entrants[PEER] = launchers.mpi(work.ranks, theirs, nodes)
    if work.is_headline and work.operation == "all-to-all":
        entrants[FLOOR] = ours("memcpy", "window")
    return entrants


def measure(launchers: Launchers, work: Work, nodes: Nodes | None, runs: int) -> dict[str, Samples]:
    entrants = entrants_of(launchers, work, nodes)
    results: dict[str, Samples] = {name: {} for name in entrants}

    # In turn, so that a change in the machine's speed touches all of them alike.
    for _ in range(runs):
        for name, commands in entrants.items():
            for size, microseconds in map(str.split, launchers.run(commands).splitlines()):
                results[name].setdefault(int(size), []).append(float(microseconds))
    return results


def medians(samples: Samples) -> dict[int, float]:
    return {size: statistics.median(times) for size, times in samples.items()}


def report(work: Work, results: dict[str, Samples]) -> None:
    sizes = list(results[PEER])
    pairs = [(PEER, buffers) for buffers in work.buffers]
    pairs += [("window", FLOOR)] if FLOOR in results else []
    ratios = [{size: ratio(results[a][size], results[b][size]) for size in sizes} for a, b in pairs]

    print_header("Size", *results, *(f"{a} ÷ {b}" for a, b in pairs))
    for size in sizes:
        times = [with_spread(samples[size]) for samples in results.values()]
        print_row(size_name(size), *times, *(rounded(column[size]) for column in ratios))

    columns = [*map(medians, results.values()), *ratios]
    means = [statistics.geometric_mean(column.values()) for column in columns]
    print_row("Geometric mean", *map(rounded, means))


def compare(launchers: Launchers, work: Work, runs: int) -> dict[str, Samples]:
    print_title(f"{work.title}: microseconds a call, median (least–most)")
    store_cli = launchers.built("tools/store-cli/store-cli")
    with contextlib.ExitStack() as stack:
        try:
            nodes = stack.enter_context(two_nodes(store_cli)) if work.spans_nodes else None
        except OSError as error:
            print(f"Skipped: {error}.")
            return {}
        results = measure(launchers, work, nodes, runs)
    report(work, results)
    return results


def compare_neighbours(launchers: Launchers, runs: int) -> None:
    program = [launchers.built(RDZV_PROGRAM), "all-reduce", "plain", "unchanged", "1024"]
    baseline = "One idle core"
    settings: dict[str, tuple[int, Callable[[], contextlib.AbstractContextManager[None]]]] = {
        baseline: (1, contextlib.nullcontext),
        "Unpinned, with the busy process": (CORES, busy_process),
        "All three on one core": (1, busy_process),
    }
    times: dict[str, list[float]] = {name: [] for name in settings}

    for _ in range(runs):
        for name, (cores, neighbour) in settings.items():
            with on_cores(cores), neighbour():
                times[name].append(float(launchers.run(launchers.rdzv(2, program)).split()[1]))

    print_title(f"{NEIGHBOUR_TITLE}: microseconds a call, median (least–most)")
    print_header("Setting", "rdzv", f"÷ {baseline.lower()}")
    for name, samples in times.items():
        print_row(name, with_spread(samples), rounded(ratio(samples, times[baseline])))


def compare_launchers(launchers: Launchers, runs: int) -> None:
    entrants = {"rdzv-run": launchers.rdzv(4, ["true"]), "mpirun": launchers.mpi(4, ["true"])}
    times: dict[str, list[float]] = {name: [] for name in entrants}

    for _ in range(runs * LAUNCHES_PER_RUN):
        for name, commands in entrants.items():
            started = time.perf_counter()
            launchers.run(commands)
            times[name].append(1e3 * (time.perf_counter() - started))

    speed_up = ratio(times["mpirun"], times["rdzv-run"])
    print_title(f"{LAUNCH_TITLE}: milliseconds, median (least–most)")
    print_header(*times, "mpirun ÷ rdzv-run")
    print_row(*map(with_spread, times.values()), f"{speed_up:.1f}")


def main() -> None:
    arguments = new_parser(__doc__, PLOT).parse_args()
    if not (arguments.build / MPI_PROGRAM).exists():
        sys.exit(f"{arguments.build} has no {MPI_PROGRAM}: install libopenmpi-dev, and configure")

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    launchers = Launchers(arguments.build.resolve())
    panels = {}
    for work in all_work():
        if arguments.only in work.title:
            results = compare(launchers, work, arguments.runs)
            if work.is_headline:
                panels[work.title] = {name: medians(each) for name, each in results.items()}
    if arguments.only in NEIGHBOUR_TITLE:
        compare_neighbours(launchers, arguments.runs)
    if arguments.only in LAUNCH_TITLE:
        compare_launchers(launchers, arguments.runs)
    if arguments.only in driver_calls.TITLE:
        driver_calls.report(launchers.build)

    if arguments.plots and panels:
        from plot import draw_bandwidth  # Only this needs matplotlib.

        arguments.plots.mkdir(parents=True, exist_ok=True)
        draw_bandwidth(panels, size_name, arguments.plots / PLOT)


if __name__ == "__main__":
    main()
