# SPDX-License-Identifier: MIT
"""Times rdzv-run and our backend beside torchrun with c10d. All get the same flags otherwise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf
from pathlib import Path
from statistics import median

from driver import new_parser, print_header, print_row, print_title, ratio, rounded, with_spread
from launches import Launcher, time_first_rank, time_recovery

TITLE = "beside torchrun"
RDZV_RUN = "rdzv-run"
BACKEND = "torchrun with rdzv"
PEER = "torchrun with c10d"


@dataclass(frozen=True)
class Target:
    ratio: int
    seconds: float = inf

    def verdict(self, sooner: float, seconds: float) -> str:
        limit = f", under {self.seconds:g} s" if self.seconds < inf else ""
        is_met = sooner >= self.ratio and seconds < self.seconds
        return f"{self.ratio} x{limit}: {'met' if is_met else 'missed'}"


@dataclass(frozen=True)
class Measurement:
    title: str
    seconds: Callable[[Launcher], float]
    targets: dict[str, Target]  # For each of our launchers that takes part.


MEASUREMENTS = [
    Measurement(
        "from the command to its only rank",
        partial(time_first_rank, ranks=1),
        {RDZV_RUN: Target(20)},
    ),
    Measurement(
        "from the command to the first of 8 ranks",
        partial(time_first_rank, ranks=8),
        {RDZV_RUN: Target(20)},
    ),
    Measurement(
        "from a node's death to the survivors' new ranks",
        time_recovery,
        {RDZV_RUN: Target(10, seconds=2), BACKEND: Target(10, seconds=3)},
    ),
]


def report(measurement: Measurement, launchers: dict[str, Launcher], runs: int) -> None:
    times: dict[str, list[float]] = {name: [] for name in [*measurement.targets, PEER]}
    for _ in range(runs):
        for name, samples in times.items():
            samples.append(measurement.seconds(launchers[name]))

    for name, target in measurement.targets.items():
        sooner = ratio(times[PEER], times[name])
        print_row(
            measurement.title,
            name,
            with_spread(1000 * seconds for seconds in times[name]),
            with_spread(1000 * seconds for seconds in times[PEER]),
            f"{rounded(sooner)} x",
            target.verdict(sooner, median(times[name])),
        )


def main() -> None:
    parser = new_parser(__doc__, "nothing")
    parser.add_argument("peers", type=Path, help="the folder that has torchrun")
    arguments = parser.parse_args()
    chosen = [each for each in MEASUREMENTS if arguments.only in f"{TITLE}: {each.title}"]
    if not chosen:
        return

    build = arguments.build.resolve()
    rdzvd = build / "daemon/rdzvd"
    launchers = {
        RDZV_RUN: Launcher(build / "tools/rdzv-run/rdzv-run", rdzvd),
        BACKEND: Launcher(build / "venv/bin/torchrun", rdzvd, backend="rdzv"),
        PEER: Launcher(arguments.peers.resolve() / "torchrun"),
    }
    # So that neither is timed while it is read from the disk.
    for launcher in launchers.values():
        time_first_rank(launcher, ranks=1)
    print_title(TITLE)
    print_header("Time", "Launcher", "ms", f"{PEER}, ms", "Sooner by", "Target")
    for measurement in chosen:
        report(measurement, launchers, arguments.runs)


if __name__ == "__main__":
    main()
