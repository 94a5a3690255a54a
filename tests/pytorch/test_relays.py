# SPDX-License-Identifier: MIT
"""PyTorch cannot reconnect or show a token, so the relays of rdzv-run do both for it."""

from fixture import Case
from hosts import Hosts

KILLS = 50


class RelayTest(Case):
    def test_ranks_count_through_restarts_of_the_daemon_and_then_save_a_checkpoint(self):
        # One test, with both modes side by side, because starting PyTorch is most of its cost.
        hosts = Hosts(self)
        jobs = [
            hosts.launch(mode, "python", "count.py", self.gate, self.folder / mode)
            for mode in ("first-node", "each-node")
        ]

        # Of two more groups, the second needs the new daemon from its start.
        def wait_for_progress():
            for launcher, before in [(job[0], len(job[0].output)) for job in jobs]:
                launcher.wait_for(r"(?s)made a group.*made a group", after=before)

        for _ in range(KILLS):
            wait_for_progress()
            hosts.kill_and_restart_daemon()
        wait_for_progress()

        self.gate.touch()
        for job in jobs:
            for launcher in job:
                output = launcher.finish()
                self.assertIn("counted exactly", output)
                self.assertIn("loaded [1, 2]", output)
                self.assertNotRegex(output, "rdzv-(run|relay):")
