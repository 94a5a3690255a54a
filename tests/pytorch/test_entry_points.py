# SPDX-License-Identifier: MIT
"""PyTorch loads our entry points in every program, of any release, whatever state we are in."""

import os
import sys
import unittest

from fixture import Case, Daemon
from forks import ForkCase, kill

OLD_PYTHON = os.environ.get("RDZV_TEST_OLD_PYTHON")

BROKEN = """
import sys
sys.modules["rdzv._native"] = None
import torch.distributed as dist
from torch.distributed.run import main
assert "rdzv" not in sys.modules

main(["--standalone", "--no-python", "echo", "c10d works"])
for use in (
    lambda: dist.init_process_group("gloo", init_method="rdzv://"),
    lambda: main(["--rdzv-backend=rdzv", "--no-python", "true"]),
):
    try:
        use()
    except ImportError as error:
        print("cause:", error)
"""

# To import PyTorch less often, rank 0 forks rank 1, and afterwards becomes an agent.
EVERYTHING = """
import os, sys, rdzv
assert "torch" not in sys.modules
import torch, torch.distributed as dist, train
print("PyTorch", torch.__version__)

rank = 0 if os.fork() else 1
dist.init_process_group("gloo", init_method="rdzv://", rank=rank, world_size=2)
train.main()
if rank == 1:
    os._exit(0)

from torch.distributed.run import main
main(["--rdzv-backend=rdzv", "train.py"])
"""


def register_again_and_in_a_changed_pytorch():
    import rdzv_entry_points
    import torch.distributed as dist

    rdzv_entry_points.register_url_scheme()
    next(dist.rendezvous("rdzv://"))
    del dist.register_rendezvous_handler
    rdzv_entry_points.register_url_scheme()
    print("no harm so far")
    del sys.modules["rdzv.torch"]
    import rdzv.torch  # noqa: F401


class EntryPointTest(ForkCase):
    def test_a_broken_extension_shows_only_when_rdzv_is_used(self):
        output = self.start(sys.executable, "-Bc", BROKEN).finish()
        self.assertIn("c10d works", output)
        self.assertEqual(output.count("cause: import of rdzv._native"), 2, output)

    def test_a_failed_registration_shows_only_when_it_is_asked_for(self):
        output = self.fork(register_again_and_in_a_changed_pytorch).finish(1)
        self.assertRegex(output, "(?s)no harm so far.*no attribute 'register_rendezvous_handler'")


@unittest.skipUnless(OLD_PYTHON, "RDZV_TEST_OLD_PYTHON is not set")
class OldestPyTorchTest(Case):
    def setUp(self):
        super().setUp()
        self.env = {"RDZV_ENDPOINT": Daemon(self).endpoint, "TRAIN_FRESH": 1}

    def test_both_entry_points_train(self):
        output = self.start(OLD_PYTHON, "-Bc", EVERYTHING, **self.env).finish()
        self.assertIn("PyTorch 2.7", output)
        for trained in "rank 0 of 2", "rank 1 of 2", "rank 0 of 1":
            self.assertIn(f"{trained} trained", output)

    def test_a_node_goes_on_when_the_other_is_killed(self):
        (self.folder / "fragile").touch()
        torchrun = [OLD_PYTHON, "-Bm", "torch.distributed.run", "--rdzv-backend=rdzv"]
        argv = [*torchrun, "--nnodes=1:2", "worker.py", self.folder]
        victim, survivor = (self.start(*argv, **self.env) for _ in range(2))
        survivor.wait_for("of 2 in")
        kill(victim.popen.pid, int(victim.wait_for(r"of 2 in \S+, pid (\d+)")[1]))
        survivor.wait_for("rank 0 of 1 in .*restart 0")
        self.gate.touch()
        survivor.finish()
