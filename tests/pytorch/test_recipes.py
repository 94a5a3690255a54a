# SPDX-License-Identifier: MIT
"""Runs the manual's recipes for PyTorch as they are printed: twice on one port, with no reset."""

from fixture import Case, Daemon, recipe


class RecipeTest(Case):
    def run_twice(self, *argv, counter, **second_env):
        """Run a job of two halves twice, and return the names of the keys that it left."""
        daemon = Daemon(self)
        job = daemon.create_job("train", "--allow=127.0.0.1") | {"TRAIN_FRESH": 1}
        daemon.cli("-jtrain", "set", "config", "kept")
        for env in job, job | second_env:
            halves = [self.start(*argv, **env, **{counter: i}) for i in range(2)]
            self.output = self.assert_trained(halves, 2)
        self.assertEqual(daemon.cli("-jtrain", "get", "config")["value"], "kept")
        return "\n".join(daemon.cli("-jtrain", "keys")["keys"])

    def run_on_two_nodes(self, heading, **second_env):
        return self.run_twice(
            "bash", "-c", recipe("tcpstore", heading), counter="node", **second_env
        )

    def run_and_restart_on_two_nodes(self, heading):
        """In the second run a rank dies, and torchrun starts the workers again."""
        keys = self.run_on_two_nodes(heading, TRAIN_KILL=1, PET_MAX_RESTARTS=3)
        self.assertEqual(self.output.count("rank 1 of 2 joined"), 2, self.output)
        return keys

    def test_rdzv_run_with_ddp(self):
        self.assert_trained(
            [self.start("bash", "-c", recipe("pytorch", "With rdzv-run"), TRAIN_DDP=1)], 2
        )

    def test_env(self):
        keys = self.run_twice("bash", "-c", recipe("tcpstore", "env://"), counter="rank")
        self.assertIn("default_pg/", keys)

    def test_store_argument(self):
        program = recipe("tcpstore", "store=") + "\nimport train\ntrain.main()"
        self.assertIn("/cpu/", self.run_twice("python", "-Bc", program, counter="RANK"))

    def test_static_torchrun(self):
        keys = self.run_and_restart_on_two_nodes("Static torchrun")
        self.assertIn("torchelastic/", keys)
        self.assertIn("default_pg/", keys)

    def test_c10d_torchrun_agents(self):
        keys = self.run_on_two_nodes("c10d torchrun, agents")
        self.assertIn("torch.rendezvous.train", keys)
        self.assertNotIn("default_pg/", keys)

    def test_c10d_torchrun_agents_and_workers(self):
        keys = self.run_and_restart_on_two_nodes("c10d torchrun, agents and workers")
        self.assertIn("torch.rendezvous.train", keys)
        self.assertIn("default_pg/", keys)
