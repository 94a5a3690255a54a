# SPDX-License-Identifier: MIT
"""A program that uses librdzv finds its rank, and only its own launch, under real launchers."""

import collections
import json
import os
import re
import shutil
import sys
import time
import unittest

from fixture import BUILD, HANG_SECONDS, Case, Daemon

# It checks what each rank received, and only rank 0 prints.
PROGRAM = ["rdzv-perf", "all-to-all", "-b", "3K", "-e", "3K", "-n", "2", "--memory=host", "--json"]
ALL_REDUCE = [sys.executable, "-S", "all_reduce.py"]
PAIRS = 50 if os.environ.get("RDZV_TEST_FULL") else 1

needs_mpirun = unittest.skipUnless(shutil.which("mpirun"), "Open MPI is not installed")


def rdzv_run(ranks):
    return ["rdzv-run", "-n", ranks]


def mpirun(ranks):
    flags = "--allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo"
    # Two that start together race to make the same folder in TMPDIR.
    own_folder = ["sh", "-c", 'TMPDIR=$(mktemp -d) exec "$@"', "sh"]
    return [*own_folder, "mpirun", *flags.split(), "-n", ranks]


def torchrun(ranks):
    """Without --rdzv-id, so all launches have the same run ID."""
    flags = "--rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 --no-python"
    return ["torchrun", *flags.split(), f"--nproc-per-node={ranks}"]


def results_in(output):
    """Each rank's (rank, size, value, sum), in order."""
    rows = re.findall(r"rank (\d+) of (\d+) gave (\d+) and got (\d+)", output)
    return sorted(tuple(map(int, row)) for row in rows)


def right_results(size, *values):
    return sorted((rank, size, value, size * value) for value in values for rank in range(size))


class LauncherCase(Case):
    def setUp(self):
        super().setUp()
        self.daemon = Daemon(self)
        self.job = self.daemon.cli("job", "create", "plain")["env"]

    def launch(self, *argv, **env):
        return self.start(*argv, RDZV_TEST_BUILDDIR=BUILD, **self.job, **env)


class LauncherTest(LauncherCase):
    def assert_three_ranks_meet(self, launcher):
        output = self.launch(*launcher(3), *PROGRAM).finish()
        results = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
        self.assertEqual([(row["ranks"], row["wrong"]) for row in results], [(3, 0)], output)

    @needs_mpirun
    def test_mpirun(self):
        self.assert_three_ranks_meet(mpirun)

    def test_torchrun(self):
        self.assert_three_ranks_meet(torchrun)


class TwoLaunchesTest(LauncherCase):
    def wait_for_early_ranks(self, launches):
        """Until each waits in a group of its own, or they have met and summed."""
        deadline = time.monotonic() + HANG_SECONDS
        while not any(results_in(launch.output) for launch in launches):
            groups = self.daemon.cli("job", "show", "plain")["groups"]
            if sum(group["state"] == "forming" for group in groups) == 2:
                return
            if time.monotonic() > deadline or launches[0].popen.poll() is not None:
                launches[0].fail("did not begin to form a group")
            time.sleep(0.05)

    def run_pair(self, launcher, gate):
        """With a gate, rank 0 of one launch and rank 1 of the other come first, and could meet."""
        launches = [
            self.launch(*launcher(2), *ALL_REDUCE, value, LATE_RANK=late, GATE=gate)
            if gate
            else self.launch(*launcher(2), *ALL_REDUCE, value)
            for late, value in enumerate([1, 100])
        ]
        if gate:
            self.wait_for_early_ranks(launches)
            gate.touch()
        for launch in launches:
            launch.popen.wait(HANG_SECONDS)
        results = results_in("".join(launch.output for launch in launches))
        if any(total != size * value for _, size, value, total in results):
            return "wrong sum"
        for launch in launches:
            launch.finish()
        self.assertEqual(results, right_results(2, 1, 100))
        return "right"

    def assert_pairs_sum_apart(self, launcher):
        gates = [None if pair % 2 else self.folder / f"gate-{pair}" for pair in range(PAIRS)]
        outcomes = collections.Counter(self.run_pair(launcher, gate) for gate in gates)
        self.assertEqual(dict(outcomes), {"right": PAIRS})

    @needs_mpirun
    def test_pairs_of_mpirun(self):
        self.assert_pairs_sum_apart(mpirun)

    def test_pairs_of_torchrun(self):
        self.assert_pairs_sum_apart(torchrun)


class NestingTest(LauncherCase):
    def assert_inner_worlds(self, outer, outer_size, inner):
        """Each outer rank starts a world of 3, whose value is 1 more than that outer rank."""
        with_value = ["sh", "-c", 'exec "$@" $((${RANK:-$OMPI_COMM_WORLD_RANK} + 1))', "sh"]
        output = self.launch(*outer(outer_size), *with_value, *inner(3), *ALL_REDUCE).finish()
        self.assertEqual(results_in(output), right_results(3, *range(1, outer_size + 1)), output)

    @needs_mpirun
    def test_mpirun_inside_rdzv_run(self):
        self.assert_inner_worlds(rdzv_run, 2, mpirun)

    @needs_mpirun
    def test_mpirun_inside_torchrun(self):
        self.assert_inner_worlds(torchrun, 2, mpirun)

    def test_torchrun_inside_rdzv_run(self):
        self.assert_inner_worlds(rdzv_run, 1, torchrun)

    @needs_mpirun
    def test_torchrun_inside_mpirun(self):
        self.assert_inner_worlds(mpirun, 1, torchrun)

    @needs_mpirun
    def test_rdzv_run_inside_mpirun(self):
        self.assert_inner_worlds(mpirun, 2, rdzv_run)

    def test_rdzv_run_inside_torchrun(self):
        self.assert_inner_worlds(torchrun, 2, rdzv_run)

    @needs_mpirun
    def test_mpirun_in_a_pytorch_job_of_one_pod(self):
        output = self.launch(*mpirun(3), *ALL_REDUCE, 1, RANK=0, WORLD_SIZE=1).finish()
        self.assertEqual(results_in(output), right_results(3, 1), output)
