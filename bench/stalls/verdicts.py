# SPDX-License-Identifier: MIT
"""Prints how long it takes to name the late rank of a large job, and what another job notices."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bystander import Stall, bystander
from clients import HANG_SECONDS, Client, Op, require, sized, u64
from driver import new_parser, print_header, print_row, print_title, with_spread
from hung_job import JOB, LATE_RANK, RANKS, WAITED_MS, hung_job
from store.servers import LOAD_CORE, Server, running

TITLE = f"verdict for {RANKS:,} ranks in three groups each"
STUCK_AFTER_MS = 30_000


def show(flags: list[str], build: Path, server: Server) -> float:
    argv = [f"{build}/tools/store-cli/store-cli", "-e", server.endpoint, "--json", "job", "show"]
    started = time.perf_counter()
    output = subprocess.check_output([*argv, JOB.decode(), *flags], timeout=HANG_SECONDS)
    seconds, report = time.perf_counter() - started, json.loads(output)

    missing = [each["rank"] for each in report["stuck"]["missing"]]
    require(missing == [LATE_RANK], report["verdict"])
    require(not report["notes"], f"not every rank answered: {report['notes']}")
    if flags:
        require(report["stacks"]["groups"][-1]["summary"].startswith("data.py:40"), "the stack")
    return seconds


def leave_alone(_: Path, server: Server) -> float:
    """From when the daemon has reason to look, until the job is stuck."""
    admin = Client(server.port)
    waited_ms = admin.ask(Op.JOB_PROBE, sized(JOB))["call_ms"]
    require(WAITED_MS <= waited_ms < STUCK_AFTER_MS, f"the ranks have waited for {waited_ms} ms")
    time.sleep((STUCK_AFTER_MS - waited_ms) / 1000)
    started = time.perf_counter()
    while b"data.py:40" not in admin.call(Op.JOB_LOG, sized(JOB) + u64(0, 0) + sized(b"")).body:
        require(time.perf_counter() - started < HANG_SECONDS, "the hang was not named")
        time.sleep(0.02)
    return time.perf_counter() - started


WAYS: dict[str, Callable[[Path, Server], float]] = {
    "`job show`": partial(show, []),
    "`job show --stacks`": partial(show, ["--stacks"]),
    "Unasked, from `stuck-after` to the log": leave_alone,
}


def main() -> None:
    arguments = new_parser(__doc__, "nothing").parse_args()
    build = arguments.build.resolve()
    seconds: dict[str, list[float]] = {title: [] for title in WAYS}
    stalls: dict[str, list[Stall]] = {title: [] for title in WAYS}

    if arguments.only not in TITLE:
        return
    os.sched_setaffinity(0, {LOAD_CORE})
    for _ in range(arguments.runs):
        with running([build / "daemon/rdzvd", "--listen=127.0.0.1:0"]) as (pid, ports):
            server = Server(pid, ports[0])
            with hung_job(server.port):
                for title, way in WAYS.items():
                    with bystander(server, stalls[title]):
                        seconds[title].append(way(build, server))

    print_title(TITLE)
    print_header("Way", "Seconds", "Another job's longest wait, ms", "The daemon's CPU in it, ms")
    for title in WAYS:
        print_row(title, *map(with_spread, [seconds[title], *zip(*stalls[title], strict=True)]))


if __name__ == "__main__":
    main()
