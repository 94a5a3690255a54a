# SPDX-License-Identifier: MIT
"""Counts the driver calls of one rank's memcpy all-to-all, on the GPU test double."""

import tempfile
from collections import Counter
from pathlib import Path

from driver import print_header, print_row, print_title
from launchers import Launchers

TITLE = "driver calls for an all-to-all of 8 ranks"
RANKS = 8
CALLS = 10
DRIVERS = {"12.8 and later": "12080", "Earlier": "12060"}

# A wait for the GPU makes as many of these as it has time for.
POLLS = ("cuEventQuery", "cuStreamQuery")


def count_job(launchers: Launchers, version: str, iterations: int) -> Counter[str]:
    """The calls of all ranks, by the double's kinds."""
    options = f"all-to-all -e 8M -n {iterations} --memory cuda".split()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace")
        variables = ["env", f"GPU_DOUBLE_CUDA_VERSION={version}", f"GPU_DOUBLE_TRACE={trace}"]
        program = launchers.built("tools/rdzv-perf/rdzv-perf")
        launchers.run(launchers.rdzv(RANKS, [*variables, program, *options]))
        lines = map(str.split, trace.read_text().splitlines())
        return Counter(kind for _, kind, call in lines if call not in POLLS)


def report(build: Path) -> None:
    print_title(f"{TITLE}, counted on the test double")
    double = build / "tests/gpu/double/.libs"
    if not (double / "libcuda.so.1").exists():
        print("Skipped: the build has no CUDA.")
        return

    launchers = Launchers(build)
    launchers.env["LD_LIBRARY_PATH"] += f":{double}"
    print_header("Driver for CUDA", "Calls that submit work", "Calls that only check or bind")
    for name, version in DRIVERS.items():
        # The difference between two jobs leaves out their start and their end.
        more = count_job(launchers, version, 1 + CALLS) - count_job(launchers, version, 1)
        print_row(name, *(f"{more[kind] / RANKS / CALLS:g}" for kind in ("enqueue", "other")))
