# SPDX-License-Identifier: MIT
"""What shared storage costs beside a local disk, and how long a takeover takes.

It runs under tests/standby/cluster. The daemons have a key, so their clients use TLS.
"""

import contextlib
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from driver import new_parser, print_header, print_row, print_title, ratio, with_spread

COST_TITLE = "standby: the cost of shared storage"
TAKEOVER_TITLE = "standby: a takeover, with 16,384 ranks"
LARGE_JOB = 16384
HANG_SECONDS = 120


@dataclass(frozen=True)
class Cluster:
    build: Path
    folder: Path

    @property
    def env(self) -> dict[str, str]:
        own = {name: value for name, value in os.environ.items() if not name.startswith("RDZV_")}
        return own | {"RDZV_TOKEN": (self.folder / "key").read_text()}

    def store_cli(self, *arguments: str | Path) -> None:
        command = [self.build / "tools/store-cli/store-cli", *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    @contextlib.contextmanager
    def daemon(
        self, head: str, state: Path, *flags: str, role: str = "ready"
    ) -> Iterator[subprocess.Popen[bytes]]:
        argv = ["nsenter", f"--net=/run/netns/{head}", f"{self.build}/daemon/rdzvd", *flags]
        argv += ["--listen=0.0.0.0", f"--key-file={self.folder}/key", f"--state-dir={state}"]
        deadline = time.monotonic() + HANG_SECONDS
        with tempfile.NamedTemporaryFile() as log, subprocess.Popen(argv, stderr=log) as process:
            try:
                while not re.search(f"^{role}", output := Path(log.name).read_text(), re.MULTILINE):
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"rdzvd did not start:\n{output}")
                    time.sleep(0.02)
                yield process
            finally:
                process.kill()

    def load(self, script: str, clients: int, rounds: int, *route: str) -> list[str]:
        numbers = map(str, (clients, rounds, 1))
        return [f"{self.build}/bench/store/load", script, "head1", *numbers, *route]

    def milliseconds_of(self, command: list[str]) -> int:
        return int(subprocess.check_output(command, env=self.env, stdin=subprocess.DEVNULL))


def compare_costs(cluster: Cluster, runs: int) -> None:
    local, shared = cluster.folder, cluster.folder / "head1"
    entrants = {
        "local disk": (local, []),
        "GlusterFS": (shared, []),
        "GlusterFS, standby": (shared, ["--standby"]),
    }
    # Each has its command, and what its milliseconds are divided by.
    works = {
        "An add, 1 client": (cluster.load("native-add", 1, 1000), 1000),
        "An add, 64 clients": (cluster.load("native-add", 64, 200), 200),
        "Start of 1,024 ranks": (cluster.load("native-start", 1024, 1, "simulated"), 1),
        "Start of 16,384 ranks": (cluster.load("native-start", LARGE_JOB, 1, "simulated"), 1),
    }

    def measure(parent: Path, flags: list[str], command: list[str]) -> int:
        with (
            tempfile.TemporaryDirectory(dir=parent) as state,
            cluster.daemon("head1", Path(state), *flags),
        ):
            return cluster.milliseconds_of(command)

    print_title(COST_TITLE)
    print_header("Work", *(f"{name}, ms" for name in entrants), "Standby against local")
    for name, (command, calls) in works.items():
        rounds = [
            [measure(*entrant, command) / calls for entrant in entrants.values()]
            for _ in range(runs)
        ]
        times = list(zip(*rounds, strict=True))
        print_row(name, *map(with_spread, times), f"{ratio(times[-1], times[0]):.1f}")


def time_takeover(cluster: Cluster) -> tuple[float, float]:
    """The seconds from a kill, which frees the lock, to a first write and to the next barrier."""
    script = cluster.load("native-resume", LARGE_JOB, 1, "simulated")
    admin = ["-e", "head1,head2", "--token-file", f"{cluster.folder}/key", "-t", "1m"]
    with (
        tempfile.TemporaryDirectory(dir=cluster.folder / "head1") as state,
        cluster.daemon("head1", Path(state), "--standby") as active,
        cluster.daemon(
            "head2", cluster.folder / "head2" / Path(state).name, "--standby", role="standby"
        ),
        subprocess.Popen(
            script, env=cluster.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as ranks,
    ):
        if not ranks.stdout or not ranks.stdout.readline():
            raise RuntimeError("the job did not start")
        began = time.monotonic()
        active.kill()
        cluster.store_cli(*admin, "add", "n", "1")
        first = time.monotonic() - began
        if not ranks.communicate("head2\n", HANG_SECONDS)[0]:
            raise RuntimeError("the job did not resume")
        return first, time.monotonic() - began


def report_takeovers(cluster: Cluster, runs: int) -> None:
    firsts, barriers = zip(*(time_takeover(cluster) for _ in range(runs)), strict=True)

    print_title(TAKEOVER_TITLE)
    print_header("From the kill until", "Seconds")
    print_row("a write is answered", with_spread(firsts))
    print_row("every rank has resumed, and passed a barrier", with_spread(barriers))


def main() -> None:
    options = new_parser(__doc__, "nothing").parse_args()
    cluster = Cluster(options.build, Path(os.environ["RDZV_TEST_CLUSTER"]))

    cluster.store_cli("keygen", cluster.folder / "key")
    if options.only in COST_TITLE:
        compare_costs(cluster, options.runs)
    if options.only in TAKEOVER_TITLE:
        report_takeovers(cluster, options.runs)


if __name__ == "__main__":
    main()
