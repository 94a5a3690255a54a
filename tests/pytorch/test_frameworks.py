# SPDX-License-Identifier: MIT
"""Runs the manual's recipes as they are printed, on the scripts in frameworks/."""

import os
import re
import shlex
import unittest
from pathlib import Path

from fixture import HERE, Case, Daemon, base_environment, recipe
from hosts import SUBNET, Hosts
from test_launchers import mpirun, needs_mpirun

PYTHON = os.environ.get("RDZV_TEST_FRAMEWORKS_PYTHON")

ENVIRONMENT = {
    "ACCELERATE_USE_CPU": 1,
    "HF_HUB_OFFLINE": 1,
    "JAX_PLATFORMS": "cpu",
    # Where the libraries were installed without bytecode, only their first import compiles them.
    "PYTHONDONTWRITEBYTECODE": "",
}


@unittest.skipUnless(PYTHON, "RDZV_TEST_FRAMEWORKS_PYTHON is not set")
class FrameworkCase(Case):
    def write_script(self, name, beginning=""):
        script = (HERE / "frameworks" / name).read_text()
        (self.folder / "train.py").write_text(f"{beginning}\n{script}")

    def shell(self, command, *wrapper, **env):
        path = f"{Path(PYTHON).parent}:{base_environment()['PATH']}"
        own = {"PATH": path, "HF_HOME": self.folder}
        argv = [*wrapper, "bash", "-c", f"cd {shlex.quote(str(self.folder))}\n{command}"]
        return self.start(*argv, **ENVIRONMENT, **own, **env)


class HuggingFaceTest(FrameworkCase):
    def scripts(self, usual, beginning=""):
        """The Trainer starts through accelerate, and both are slow to import, so one is enough."""
        both = ["with_trainer.py", "with_accelerate.py"]
        for name in both if os.environ.get("RDZV_TEST_FULL") else [usual]:
            self.write_script(name, beginning)
            yield name

    def create_job(self):
        return Daemon(self).cli("job", "create", "train")["env"]

    def test_rdzv_run(self):
        for _ in self.scripts("with_trainer.py"):
            self.assert_trained([self.shell(recipe("pytorch", "With rdzv-run"))], 2)

    def test_torchrun(self):
        for _ in self.scripts("with_accelerate.py"):
            self.assert_trained([self.shell(recipe("pytorch", "With torchrun"))], 2)

    def test_accelerate_launch(self):
        job, command = self.create_job(), recipe("frameworks", "With accelerate launch")
        for _ in self.scripts("with_accelerate.py"):
            self.assert_trained([self.shell(command, node=node, **job) for node in range(2)], 2)

    @needs_mpirun
    def test_mpirun(self):
        job = self.create_job()
        for _ in self.scripts("with_accelerate.py", recipe("frameworks", "With srun or mpirun")):
            output = self.assert_trained([self.shell("python train.py", *mpirun(2), **job)], 2)
            self.assertIn("rank 1 of 2 trained as local rank 1", output)


class JaxTest(FrameworkCase):
    def test_two_hosts_sum_after_a_restart(self):
        hosts = Hosts(self)
        job = hosts.create_job("train")
        self.write_script("with_jax.py", recipe("frameworks", "JAX"))

        # JAX's collectives on CPUs listen at the address of the host's name.
        nodes = [
            self.shell(
                f"hostname {SUBNET}{number}\n{recipe('frameworks', 'Starting JAX')}",
                *host,
                "unshare",
                "-u",
                **job,
            )
            for number, host in enumerate(hosts.nodes, 1)
        ]
        output = "".join(node.finish() for node in nodes)
        self.assertIn("ValueError: the first attempt fails", output)
        sums = re.findall(r"rank (\d) of 2 has the sum (\d+)", output)
        self.assertEqual(sorted(sums), [("0", "110"), ("1", "110")], output)
