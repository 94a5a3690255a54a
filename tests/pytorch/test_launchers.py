# SPDX-License-Identifier: MIT
"""A program that uses librdzv finds its rank under other launchers, with no rdzv-run."""

import json
import shutil
import unittest

from fixture import Case, Daemon

# It checks what each rank received, and only rank 0 prints.
PROGRAM = ["rdzv-perf", "all-to-all", "-b", "3K", "-e", "3K", "-n", "2", "--memory=host", "--json"]


class LauncherTest(Case):
    def assert_three_ranks_meet(self, *launcher):
        job = Daemon(self).cli("job", "create", "plain")["env"]
        output = self.start(*launcher, *PROGRAM, **job).finish()
        results = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
        self.assertEqual([(row["ranks"], row["wrong"]) for row in results], [(3, 0)], output)

    @unittest.skipUnless(shutil.which("mpirun"), "Open MPI is not installed")
    def test_mpirun(self):
        flags = "--allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo"
        self.assert_three_ranks_meet("mpirun", *flags.split(), "-n", 3)

    def test_torchrun(self):
        self.assert_three_ranks_meet(
            "torchrun",
            "--rdzv-backend=c10d",
            "--rdzv-endpoint=127.0.0.1:0",
            "--nproc-per-node=3",
            "--no-python",
        )
