# SPDX-License-Identifier: MIT
"""Times the Python package beside torch.distributed. The two take turns in the same two ranks."""

import json
import math
import os
import subprocess
from pathlib import Path
from statistics import mean, stdev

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

CORES = 2
HANG_SECONDS = 300
STORE_TITLE = "from Python: set and add"
REPORTS_TITLE = "from Python: the cost of reports on a DDP step"
REPORTS_TARGET = 1.01
COLLECTIVE_TARGETS = {"all-reduce": 2.5, "all-to-all": 1.5}

Samples = dict[str, dict[str, list[float]]]  # Microseconds in each run, by row and by entrant.


def launch(programs: Path, script: str, *arguments: str) -> dict[str, dict[str, float]]:
    """One run. Rank 0 prints its figures as JSON."""
    argv = [f"{programs}/rdzv-run", "-n2", "--torch", f"{programs}/python", "-B"]
    own = {key: value for key, value in os.environ.items() if not key.startswith(("RDZV_", "PET_"))}
    result = subprocess.run(
        [*argv, Path(__file__).with_name(script), *arguments],
        env=own | {"GLOO_SOCKET_IFNAME": "lo"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
        check=False,
    )
    if result.returncode != 0:
        raise RuntimeError(f"{script} failed:\n{result.stderr}")
    return dict(json.loads(result.stdout.splitlines()[-1]))


def measure(programs: Path, runs: int, script: str, *arguments: str) -> Samples:
    samples: Samples = {}
    for _ in range(runs):
        for row, times in launch(programs, script, *arguments).items():
            for entrant, microseconds in times.items():
                samples.setdefault(row, {}).setdefault(entrant, []).append(microseconds)
    return samples


def report(title: str, heading: str, samples: Samples, target: float) -> None:
    """The last entrant is the peer. The first has default settings, and the target is for it."""
    *ours, peer = next(iter(samples.values()))
    print_title(f"{title}, 2 ranks: microseconds a call, median (least–most)")
    print_header(heading, *ours, peer, *(f"{peer} ÷ {name}" for name in ours), f"{target:g} x")
    for row, times in samples.items():
        ratios = [ratio(times[peer], times[name]) for name in ours]
        verdict = "met" if ratios[0] >= target else "missed"
        print_row(row, *map(with_spread, times.values()), *map(rounded, ratios), verdict)


def print_cost(title: str, steps: list[float], without: list[float], factor: float) -> None:
    """A geometric mean, which noise does not bias, of the cost divided by `factor`."""
    logs = [math.log(a / b) / factor for a, b in zip(steps, without, strict=True)]
    cost, error = math.exp(mean(logs)), 2 * stdev(logs) / len(logs) ** 0.5
    verdict = "met" if cost + error <= REPORTS_TARGET else "unresolved"
    verdict = "missed" if cost - error > REPORTS_TARGET else verdict
    print_row(title, with_spread(steps), with_spread(without), f"{cost:.4f} ± {error:.4f}", verdict)


def report_cost_of_reports(samples: Samples) -> None:
    """Each row of the samples is a round of neighbouring turns."""

    def pool(name: str) -> list[float]:
        return [each for turns in samples.values() for each in turns[name]]

    factor = mean(pool("factor"))
    print_title(f"{REPORTS_TITLE}, 2 ranks: microseconds in a turn, median (least–most)")
    print_header(
        "Polling", "Step", "RDZV_WATCH=0", "Ratio ± 2 standard errors", f"{REPORTS_TARGET:g} x"
    )
    print_cost("Default", pool("default"), pool("off"), 1)
    title = f"{factor:.0f} times as often, with the cost divided by that"
    print_cost(title, pool("magnified"), pool("off"), factor)
    print(f"\nBy default, the reporting threads took {mean(pool('share')):.3%} of a core.")


def main() -> None:
    arguments = new_parser(__doc__, "nothing").parse_args()
    programs, runs = arguments.build.resolve() / "venv/bin", arguments.runs  # From scripts/venv.

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    for operation, target in COLLECTIVE_TARGETS.items():
        if arguments.only in (title := f"from Python: {operation}"):
            samples = measure(programs, runs, "time_collective.py", operation)
            by_size = {size_name(int(size)): times for size, times in samples.items()}
            report(title, "Size", by_size, target)
    if arguments.only in STORE_TITLE:
        report(STORE_TITLE, "Call", measure(programs, runs, "time_store.py"), target=1)
    if arguments.only in REPORTS_TITLE:
        report_cost_of_reports(measure(programs, runs, "time_reports.py"))


if __name__ == "__main__":
    main()
