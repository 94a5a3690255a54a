# SPDX-License-Identifier: MIT
"""What a user of rdzv-run sees when nodes come and go, and when a rank raises an exception."""

import re
import socket

from fixture import Case
from hosts import Hosts

CRASH = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 1:
    raise ValueError("the batch has no labels")
dist.all_reduce(torch.ones(1))
"""


class ElasticTest(Case):
    def test_ddp_on_four_hosts_loses_a_node_takes_the_spare_and_grows_again(self):
        cluster = Hosts(self)
        hosts = [*cluster.nodes, cluster.plug_in(4), cluster.plug_in(5)]
        job = cluster.create_job("train")

        def launch(host):
            """The host's name means nothing, and nobody tells Gloo the interface."""
            named = ["unshare", "--uts", "sh", "-c", 'hostname "$0"; exec "$@"', f"host{host}"]
            check = f"! cat {self.folder}/$(hostname) 2>&-"
            flags = ["--nnodes=2:3", "--rdzv-backend=c10d", "--health-check", check]
            unset = ["env", "-u", "GLOO_SOCKET_IFNAME", "-u", "PET_LOCAL_ADDR"]
            program = ["rdzv-run", *flags, "elastic_train.py", self.folder]
            return self.start(*hosts[host], *named, *unset, *program, **job)

        def training(nodes):
            """Wait for the next attempt. Returns the ranks, and the step that it began with."""
            pattern = rf"rank (\d) of {len(nodes)} has trained from step (\d+)"
            found = [node.wait_for(pattern, after=seen.get(node, 0)) for node in nodes]
            seen.update({node: match.end() for node, match in zip(nodes, found, strict=True)})
            return [int(match[1]) for match in found], int(found[0][2])

        seen = {}
        launchers = [launch(host) for host in range(3)]
        ranks, _ = training(launchers)
        first, second, third = (launchers[ranks.index(rank)] for rank in range(3))
        spare = launch(3)
        spare.wait_for("waits as a spare")

        first.popen.kill()
        ranks, resumed_at = training([second, third, spare])
        self.assertEqual(ranks, [0, 1, 2])
        self.assertGreaterEqual(resumed_at, 3)

        third.popen.kill()
        self.assertEqual(training([second, spare])[0], [0, 1])

        (self.folder / f"host{launchers.index(first)}").write_text("uncorrectable ECC error")
        self.assertIn("uncorrectable ECC error", launch(launchers.index(first)).finish(125))
        cluster.daemon.wait_for("uncorrectable ECC error")

        mended = launch(launchers.index(third))
        self.assertEqual(training([second, spare, mended])[0], [0, 1, 2])
        self.gate.touch()
        output = "".join(node.finish() for node in (second, spare, mended))
        parameters = re.findall("final parameters (.*)", output)
        self.assertEqual(parameters, parameters[:1] * 3, output)
        self.assertEqual(second.output.count("has trained"), 4, second.output)

    def test_the_last_screen_names_the_rank_its_host_and_its_exception(self):
        script = self.folder / "crash.py"
        script.write_text(CRASH)
        output = self.start("rdzv-run", "--nproc-per-node=2", script).finish(1)

        self.assertIn("RuntimeError", output, "the other rank should have failed too")
        *_, exception, verdict = output.splitlines()
        self.assertEqual(exception.strip(), "ValueError: the batch has no labels", output)
        host = re.escape(socket.gethostname())
        self.assertRegex(verdict, rf"rank 1 \(pid \d+\) exited with status 1 on {host}$")
