# SPDX-License-Identifier: MIT
"""Times rdzv-run beside torchrun. Both get the same flags, and keep their defaults otherwise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf
from pathlib import Path
from statistics import median

from driver import new_parser, print_header, print_row, print_title, ratio, rounded, with_spread
from launches import Launcher, time_first_rank, time_recovery

TITLE = "beside torchrun"


@dataclass(frozen=True)
class Measurement:
    title: str
    seconds: Callable[[Launcher], float]
    target_ratio: int
    target_seconds: float = inf

    @property
    def target(self) -> str:
        limit = f", under {self.target_seconds:g} s" if self.target_seconds < inf else ""
        return f"{self.target_ratio} x{limit}"


MEASUREMENTS = [
    Measurement("from the command to its only rank", partial(time_first_rank, ranks=1), 20),
    Measurement("from the command to the first of 8 ranks", partial(time_first_rank, ranks=8), 20),
    Measurement("from a node's death to the survivors' new ranks", time_recovery, 10, 2),
]


def report(measurement: Measurement, launchers: list[Launcher], runs: int) -> None:
    pairs = [[measurement.seconds(launcher) for launcher in launchers] for _ in range(runs)]
    ours, theirs = zip(*pairs, strict=True)
    sooner = ratio(theirs, ours)
    is_met = sooner >= measurement.target_ratio and median(ours) < measurement.target_seconds
    print_row(
        measurement.title,
        with_spread(1000 * seconds for seconds in ours),
        with_spread(1000 * seconds for seconds in theirs),
        f"{rounded(sooner)} x",
        f"{measurement.target}: {'met' if is_met else 'missed'}",
    )


def main() -> None:
    parser = new_parser(__doc__, "nothing")
    parser.add_argument("peers", type=Path, help="the folder that has torchrun")
    arguments = parser.parse_args()
    chosen = [each for each in MEASUREMENTS if arguments.only in f"{TITLE}: {each.title}"]
    if not chosen:
        return

    build = arguments.build.resolve()
    launchers = [
        Launcher(build / "tools/rdzv-run/rdzv-run", rdzvd=build / "daemon/rdzvd"),
        Launcher(arguments.peers.resolve() / "torchrun"),
    ]
    # So that neither is timed while it is read from the disk.
    for launcher in launchers:
        time_first_rank(launcher, ranks=1)
    print_title(TITLE)
    print_header("Time", "rdzv-run, ms", "torchrun with c10d, ms", "Sooner by", "Target")
    for measurement in chosen:
        report(measurement, launchers, arguments.runs)


if __name__ == "__main__":
    main()
