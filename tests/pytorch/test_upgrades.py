# SPDX-License-Identifier: MIT
"""PyTorch cannot reconnect, so it must not notice an upgrade in place."""

import json
import signal
import time

from fixture import PATIENCE_SECONDS, Case, Daemon

UPGRADES = 10

GETTER = """
import os, torch.distributed as dist
store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), is_master=False)
print("got", store.get("awaited"))
"""


class UpgradeTest(Case):
    def upgrade(self, daemon):
        before = len(daemon.process.output)
        daemon.process.popen.send_signal(signal.SIGUSR2)
        daemon.process.wait_for("^ready$", after=before)

    def wait_until_blocked(self, daemon, job, key):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while key not in json.dumps(daemon.cli("job", "show", job)["waits"]):
            self.assertLess(time.monotonic(), deadline, f"nobody waits for {key}")
            time.sleep(0.1)

    def test_a_blocked_get_and_a_torchrun_job_live_through_ten_upgrades(self):
        daemon = Daemon(self, "--state-dir", self.folder / "state")
        getter = self.start("python", "-c", GETTER, **daemon.create_job("get"))
        agent = self.torchrun(
            daemon.create_job("train"),
            "--nnodes=1",
            "--nproc-per-node=2",
            "--max-restarts=0",
            rendezvous="keep_alive_interval=1",
            TRAIN_GATE=self.gate,
        )
        for rank in range(2):
            agent.wait_for(f"rank {rank} of 2 joined")
        self.wait_until_blocked(daemon, "get", "awaited")

        for _ in range(UPGRADES):
            self.upgrade(daemon)
            time.sleep(0.2)  # The agent polls its store, and should meet each of the programs.

        daemon.cli("-j", "get", "set", "awaited", "at last")
        self.assertIn("got b'at last'", getter.finish())
        self.gate.touch()
        self.assert_trained([agent], 2)
        self.assertNotIn("dropped", daemon.process.output)
