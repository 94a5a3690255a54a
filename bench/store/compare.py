# SPDX-License-Identifier: MIT
"""Runs rdzvd and its peers in turn on the same work, and prints medians, spread and ratios."""

import os
import resource
import subprocess
from pathlib import Path
from statistics import median

from driver import new_parser, print_header, print_row, print_title, with_spread
from measure import cpu_ratio, in_turn, small_job_waits
from relays import RELAY_TABLES
from servers import Stores
from syncs import ADD_TITLE, START_UP_TITLE, compare_adds, compare_start_up
from work import START_UP, Entrant, Work, comparisons, growth_checks

PLOT = "start-up.svg"
GROWTH_TITLE = "growth"
SIMULATION_TITLE = f"{START_UP}, on the core alone"


def describe_latency(stores: Stores, work: Work, entrant: Entrant) -> str:
    if not entrant.name.startswith("rdzvd"):
        return ""
    times: list[float] = []
    while len(times) < 300:  # Fewer would make the percentile the worst case.
        times += small_job_waits(stores, work, entrant)
    return f"{sorted(times)[len(times) * 99 // 100]:.1f}, {max(times):.1f}"


def compare(stores: Stores, work: Work, runs: int) -> dict[str, float]:
    """Returns each entrant's elapsed milliseconds."""
    results = in_turn(stores, [(work, entrant) for entrant in work.entrants], runs)
    elapsed = {}

    columns = ("CPU, µs", "Ratio", "Bytes a client", "Elapsed, ms", "Other job, ms: p99, worst")
    print_title(work.title)
    print_header("Server", *columns)
    for entrant, costs in zip(work.entrants, results, strict=True):
        elapsed[entrant.name] = float(median(cost.elapsed_ms for cost in costs))
        print_row(
            entrant.name,
            with_spread(cost.cpu_us for cost in costs),
            f"{cpu_ratio(costs, results[0]):.2f}",
            f"{median(cost.memory for cost in costs):,.0f}",
            f"{elapsed[entrant.name]:,.0f}",
            describe_latency(stores, work, entrant),
        )
    return elapsed


def check_growth(stores: Stores, runs: int) -> None:
    print_title(GROWTH_TITLE)
    print_header("Of", "From", "CPU, ms", "For ten times as many", "Ratio")
    for works in growth_checks(stores):
        results = in_turn(stores, [(work, work.entrants[0]) for work in works], runs)
        small, large = (
            [cost.cpu_us * work.units / 1000 for cost in costs]
            for work, costs in zip(works, results, strict=True)
        )
        growth = cpu_ratio(results[1], results[0]) * works[1].units / works[0].units
        cells = with_spread(small), with_spread(large), f"{growth:.1f}"
        print_row(works[0].name, f"{works[0].units:,}", *cells)


def simulate(stores: Stores, runs: int) -> None:
    print_title(SIMULATION_TITLE)
    print_header("Simulated ranks", "CPU a rank, µs", "Bytes a rank")
    for ranks in (131072, 1048576):
        command = [os.fspath(stores.build / "bench/store/core"), str(ranks)]
        samples = [subprocess.check_output(command).split() for _ in range(runs)]
        times = with_spread(float(nanoseconds) / 1000 for nanoseconds, _ in samples)
        print_row(f"{ranks:,}", times, samples[0][1].decode())


def fits(title: str, connections: int) -> bool:
    """Whether a process may have that many. If not, says that the table is skipped."""
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    if connections + 100 <= most_descriptors:
        return True
    print_title(title)
    print(f"Skipped: raise ulimit -Hn, which is {most_descriptors}.")
    return False


def main() -> None:
    parser = new_parser(__doc__, PLOT)
    parser.add_argument("peers", type=Path, help="the folder of the peers' programs")
    arguments = parser.parse_args()
    stores = Stores(arguments.build.resolve(), arguments.peers.resolve())
    start_up_times = {}

    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    for work in comparisons(stores):
        if arguments.only not in work.title or not fits(work.title, work.clients):
            continue
        if work.name == START_UP:
            start_up_times[work.clients] = compare(stores, work, arguments.runs)
        else:
            compare(stores, work, arguments.runs)
    for table in RELAY_TABLES:
        if arguments.only in table.title and fits(table.title, table.connections):
            print_title(table.title)
            table.print(stores, arguments.runs)
    if arguments.only in START_UP_TITLE:
        compare_start_up(stores, arguments.runs)
    if arguments.only in ADD_TITLE:
        compare_adds(stores, arguments.runs)
    if arguments.only in SIMULATION_TITLE:
        simulate(stores, arguments.runs)
    if arguments.only in GROWTH_TITLE:
        check_growth(stores, arguments.runs)

    if arguments.plots and start_up_times:
        from plot import draw_start_up  # Only this needs matplotlib.

        arguments.plots.mkdir(parents=True, exist_ok=True)
        draw_start_up(start_up_times, arguments.plots / PLOT)


if __name__ == "__main__":
    main()
