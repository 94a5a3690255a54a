# SPDX-License-Identifier: MIT
"""Real training jobs: side by side, one after the other, and with ranks and nodes that die."""

from fixture import Case, Daemon


class TrainingTest(Case):
    def rdzv_run(self, *flags, **env):
        return self.start("rdzv-run", "--torch", *flags, "python", "train.py", **env)

    def test_two_ddp_jobs_at_once_on_one_daemon(self):
        daemon = Daemon(self)
        jobs = [
            self.rdzv_run(
                "-n2", "-e", daemon.endpoint, TRAIN_DDP=1, TRAIN_SEED=seed, TRAIN_GATE=self.gate
            )
            for seed in (1, 2)
        ]
        for job in jobs:
            job.wait_for("joined")
        self.assertEqual(len(daemon.job_names()), 3)

        self.gate.touch()
        for job in jobs:
            self.assert_trained([job], 2)
        self.assertEqual(daemon.job_names(), ["default"])

    def test_the_same_job_twice_in_a_row(self):
        daemon = Daemon(self)
        for _ in range(2):
            self.assert_trained([self.rdzv_run("-n2", "-e", daemon.endpoint, "-jtrain")], 2)

    def test_a_restart_after_a_killed_rank(self):
        output = self.assert_trained([self.rdzv_run("-n2", "--max-restarts=1", TRAIN_KILL=1)], 2)
        self.assertRegex(output, r"rank 1 \(pid \d+\) was killed by signal 9.*\n.*restarting")

    def test_two_uneven_nodes_with_no_service(self):
        key = self.folder / "key"
        self.start("store-cli", "keygen", key).finish()
        flags = ["--nodes=2", "--serve", "-jtrain", "--token-file", key]

        first = self.rdzv_run(*flags, "--node-rank=0", "-n1", "-e127.0.0.1:0")
        endpoint = first.wait_for(r"serving on (\S+)")[1]
        second = self.rdzv_run(*flags, "--node-rank=1", "-n2", "-e", endpoint)
        self.assert_trained([first, second], 3)

    def test_the_second_torchrun_agent_carries_on_when_the_first_is_killed(self):
        job = Daemon(self).create_job("train")
        brisk = "last_call_timeout=1,keep_alive_interval=1,keep_alive_max_attempt=4"
        agents = [
            self.torchrun(
                job, "--nnodes=1:2", "--max-restarts=5", rendezvous=brisk, TRAIN_GATE=self.gate
            )
            for _ in range(2)
        ]
        joins = {agent: agent.wait_for(r"rank (\d) of 2 joined as pid (\d+)") for agent in agents}
        first, second = sorted(agents, key=lambda agent: joins[agent][1])

        self.kill_node(first, int(joins[first][2]))
        second.wait_for("rank 0 of 1 joined", after=joins[second].end())
        self.gate.touch()
        self.assert_trained([second], 1)
