# SPDX-License-Identifier: MIT
"""Hangs of a PyTorch program that knows nothing of rdzv, on two hosts with two ranks each."""

import json
import os
import re
import signal
import time

from fixture import HANG_SECONDS, HERE, Case
from hosts import Hosts


def place_of(scene):
    lines = (HERE / "hangs.py").read_text().splitlines()
    number = next(n for n, line in enumerate(lines, 1) if line.endswith(f"  # {scene}"))
    return f"hangs.py:{number} in "


class Hangs(Case):
    def launch(self, *flags, scenes):
        os.mkfifo(self.gate)
        self.hosts = Hosts(self)
        self.env = self.hosts.create_job("train") | {"GLOO_SOCKET_IFNAME": "eth0"}
        self.nodes = [
            self.start(
                *host,
                *("unshare", "--uts", "sh", "-c", f'hostname node{node} && exec "$@"', "sh"),
                *("rdzv-run", "--nproc-per-node=2", "--nnodes=2", f"--node-rank={node}", *flags),
                *("hangs.py", self.folder, *scenes),
                **self.env,
            )
            for node, host in enumerate(self.hosts.nodes)
        ]

    def cli(self, *arguments):
        return self.start("store-cli", *arguments, **self.env).finish()

    def await_scene(self, scene):
        """Returns the ranks' pids."""
        return [
            int(self.nodes[rank // 2].wait_for(rf"rank {rank} \(pid (\d+)\) begins {scene}")[1])
            for rank in range(4)
        ]

    def assert_named(self, scene, rank, words):
        """The scene may take a while to reach its hang. Returns the rank's pid."""
        pid = self.await_scene(scene)[rank]
        deadline = time.monotonic() + HANG_SECONDS
        culprit = f"rank {rank} (node{rank // 2}, pid {pid}) {words}"
        while True:
            shown = self.cli("job", "show", "train", "--stacks")
            headline = shown.partition("\n")[0]
            stack = re.search(rf"^rank {rank}:.*(\n +\S.*)*", shown, re.MULTILINE)
            if culprit in headline and stack and place_of(scene) in stack[0]:
                break
            self.assertLess(time.monotonic(), deadline, shown)

        report = json.loads(self.cli("--json", "job", "show", "train"))
        stuck, (attempt,) = report["stuck"], report["children"]
        self.assertIn(culprit, attempt["verdict"][0])
        missing = [(each["rank"], each["host"], each["pid"]) for each in stuck["missing"]]
        self.assertEqual(missing, [(rank, f"node{rank // 2}", pid)], shown)
        print(f"{scene} was named after", re.search(r" for (\d[\w.]*)", headline)[1])
        return pid

    def test_job_show_names_the_rank_and_its_line(self):
        at_the_gate = {
            "late_for_init": (1, "has not entered"),
            "stuck_loader": (2, "has not entered"),
            "late_behind_two_groups": (3, "has not entered"),
            "holds_gil": (1, "holds the GIL"),
        }
        self.launch(scenes=[*at_the_gate, "stopped", "lone_barrier"])
        for scene, (rank, words) in at_the_gate.items():
            self.assert_named(scene, rank, words)
            self.gate.write_text("x")
        os.kill(self.assert_named("stopped", 3, "is stopped"), signal.SIGCONT)
        self.assert_named("lone_barrier", 0, "is in barrier")

    def test_job_show_names_a_rank_in_another_operation(self):
        self.launch(scenes=["mismatch"])
        self.assert_named("mismatch", 2, "is in broadcast")

    def test_hang_timeout_spares_a_slow_job_and_a_checkpoint_and_ends_a_hang(self):
        self.launch("--hang-timeout=3s", scenes=["slow", "checkpoint", "overlap", "stuck_loader"])
        pid = self.await_scene("stuck_loader")[2]
        outputs = [node.finish(124) for node in self.nodes]
        for output in outputs:
            self.assertIn(f"rank 2 (node1, pid {pid})", output)
        self.assertIn(place_of("stuck_loader"), outputs[0])
        self.assertRegex(self.cli("job", "log", "train", "--host=node1"), r"rank 2 \(node1")
