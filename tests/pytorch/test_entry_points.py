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

# The ranks skip destroy_process_group, in which PyTorch 2.7's Gloo can deadlock with any store.
SUM = """
import os, sys, rdzv
assert "torch" not in sys.modules
import torch, torch.distributed as dist

url = sys.argv[1]
options = {"rank": int(not os.fork()), "world_size": 2} if url == "rdzv://" else {}
dist.init_process_group("gloo", init_method=url, **options)
total = torch.ones(1)
dist.all_reduce(total, group=dist.new_group())
print(f"PyTorch {torch.__version__[:3]} counts {int(total)} by {url}", flush=True)
if options.get("rank") == 0:
    os.wait()
os._exit(0)
"""
OLD_TORCHRUN = [OLD_PYTHON, "-Bm", "torch.distributed.run", "--rdzv-backend=rdzv"]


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
        self.env = {"RDZV_ENDPOINT": Daemon(self).endpoint}

    def test_the_url(self):
        output = self.start(OLD_PYTHON, "-Bc", SUM, "rdzv://", **self.env).finish()
        self.assertEqual(output.count("PyTorch 2.7 counts 2"), 2, output)

    def test_a_worker_of_torchrun_with_no_daemon(self):
        agent = self.start(*OLD_TORCHRUN, "--no-python", OLD_PYTHON, "-Bc", SUM, "env://")
        self.assertIn("PyTorch 2.7 counts 1", agent.finish())

    def test_a_node_goes_on_when_the_other_is_killed(self):
        (self.folder / "fragile").touch()
        argv = [*OLD_TORCHRUN, "--nnodes=1:2", "worker.py", self.folder]
        victim, survivor = (self.start(*argv, **self.env) for _ in range(2))
        survivor.wait_for("of 2 in")
        kill(victim.popen.pid, int(victim.wait_for(r"of 2 in \S+, pid (\d+)")[1]))
        survivor.wait_for("rank 0 of 1 in .*restart 0")
        self.gate.touch()
        survivor.finish()
