# SPDX-License-Identifier: MIT
"""Runs the recipes of docs/pytorch.md, from the page's own text."""

import re

from fixture import HERE, Case, Daemon


def recipe(heading):
    page = (HERE.parent.parent / "docs/pytorch.md").read_text()
    return re.search(
        rf"^#+ {re.escape(heading)}\n\n```\w+\n(.*?)\n```", page, re.MULTILINE | re.DOTALL
    )[1]


class RecipeTest(Case):
    def run_twice_at_once(self, *argv, counter):
        """Run the two halves of a job, and return the names of the keys that they left."""
        daemon = Daemon(self)
        job = daemon.create_job("train", "--allow=127.0.0.1")
        self.assert_trained([self.start(*argv, **job, **{counter: i}) for i in range(2)], 2)
        return "\n".join(daemon.cli("-jtrain", "keys")["keys"])

    def run_on_two_nodes(self, heading):
        return self.run_twice_at_once("bash", "-c", recipe(heading), counter="node")

    def test_rdzv_run_with_ddp(self):
        self.assert_trained([self.start("bash", "-c", recipe("With rdzv-run"), TRAIN_DDP=1)], 2)

    def test_env(self):
        keys = self.run_twice_at_once("bash", "-c", recipe("env://"), counter="rank")
        self.assertIn("default_pg/", keys)

    def test_store_argument(self):
        program = recipe("store=") + "\nimport train\ntrain.main()"
        self.assertIn("/cpu/", self.run_twice_at_once("python", "-Bc", program, counter="RANK"))

    def test_static_torchrun(self):
        keys = self.run_on_two_nodes("Static torchrun")
        self.assertIn("torchelastic/", keys)
        self.assertIn("default_pg/", keys)

    def test_c10d_torchrun_agents(self):
        keys = self.run_on_two_nodes("c10d torchrun, agents")
        self.assertIn("torch.rendezvous.train", keys)
        self.assertNotIn("default_pg/", keys)

    def test_c10d_torchrun_agents_and_workers(self):
        keys = self.run_on_two_nodes("c10d torchrun, agents and workers")
        self.assertIn("torch.rendezvous.train", keys)
        self.assertIn("default_pg/", keys)
