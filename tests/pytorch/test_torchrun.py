# SPDX-License-Identifier: MIT
"""A torchrun command with one word changed starts the same ranks, with the same variables."""

import ipaddress
import json
import re
import shlex
import socket
import sys
from pathlib import Path

from fixture import HERE, Case

# The fixture sets these for other tests, and they would hide what each launcher sets.
UNSET = ["env", "-uOMP_NUM_THREADS", "-uPYTHONUNBUFFERED"]

# rdzv-run's own variables; its answer to output through a pipe; and those of the shell, where
# torchrun is a shell script.
IGNORED = re.compile(r"RDZV_\w+|PYTHONUNBUFFERED|PWD|OLDPWD|SHLVL|_")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class SameRanksTest(Case):
    def launch(self, launcher, line, nodes, port):
        """Run `line`, which may begin with variables, on each node. Returns the ranks, in order."""
        folder = self.folder / launcher
        folder.mkdir()
        launches = []
        for node in range(nodes):
            words = shlex.split(line.format(node=node, port=port, folder=self.folder, here=HERE))
            first = next(i for i, word in enumerate(words) if not re.match(r"[A-Z_]+=", word))
            argv = [*UNSET, *words[:first], launcher, *words[first:]]
            launches.append(self.start(*argv, DESCRIBE_TO=folder, PYTHONDONTWRITEBYTECODE=1))
        self.output = "".join(launch.finish() for launch in launches)
        count = len(list(folder.iterdir()))
        return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(count)]

    def take_differences(self, ranks, free):
        """Remove the values that may differ between launchers, and check what they must be."""

        def take(name):
            return {rank["variables"].pop(name) for rank in ranks}

        take("DESCRIBE_TO")
        # Each launcher has its own folders.
        error_files = take("TORCHELASTIC_ERROR_FILE")
        self.assertEqual(len(error_files), len(ranks))
        self.assertEqual({Path(file).name for file in error_files}, {"error.json"})
        # torchrun may give a name where rdzv-run gives its address.
        (master,) = take("MASTER_ADDR")
        self.assertTrue(master == "localhost" or ipaddress.ip_address(master).is_loopback, master)
        for name in free:
            (value,) = take(name)
            self.assertNotIn(value, ["", "none"])

    def compare(self, line, size, nodes=1, free=("MASTER_PORT",)):
        """`free` names the variables for which each launcher makes up one value for all ranks."""
        port = free_port()
        theirs = self.launch("torchrun", line, nodes, port)
        ours = self.launch("rdzv-run", line, nodes, port)
        self.assertEqual([len(ours), len(theirs)], [size, size])
        for ranks in theirs, ours:
            self.take_differences(ranks, free)
        for our_rank, their_rank in zip(ours, theirs, strict=True):
            unequal = our_rank.pop("variables").items() ^ their_rank.pop("variables").items()
            self.assertEqual([pair for pair in unequal if not IGNORED.fullmatch(pair[0])], [])
            self.assertEqual(our_rank, their_rank)

    def compare_alone(self, line, size):
        self.compare(line, size, free=["MASTER_PORT", "TORCHELASTIC_RUN_ID"])

    def test_standalone(self):
        self.compare_alone(
            "--standalone --nnodes=1 --nproc-per-node=2 describe.py --lr 3e-4 -n 'a b' ''", 2
        )

    def test_module(self):
        self.compare_alone("--nproc_per_node 2 -m describe --local_rank=${{local_rank}} '$$'", 2)

    def test_master_port(self):
        self.compare("--nproc_per_node=2 --master_port={port} describe.py -- --fp16", 2, free=[])

    def test_no_python(self):
        self.compare_alone(
            "CUDA_VISIBLE_DEVICES=3,1 OMP_NUM_THREADS=4 TORCH_NCCL_ASYNC_ERROR_HANDLING=0 "
            "--nproc-per-node 2 --virtual-local-rank --signals-to-handle SIGTERM,SIGUSR1 "
            f"--no-python {sys.executable} -u describe.py",
            2,
        )

    def test_run_path(self):
        self.compare_alone(
            "PYTHONUNBUFFERED=1 --run-path --monitor-interval 0.2 {here}/describe.py a", 1
        )

    def test_logs(self):
        self.compare(
            "--nproc_per_node=2 --rdzv_backend c10d --rdzv_endpoint=localhost:0 --role rank "
            "--log-dir {folder}/logs --redirects 2 --tee 1 --local-ranks-filter 0 describe.py",
            2,
        )
        self.assertEqual(re.findall(".*described", self.output), ["[rank0]:rank 0 is described"])

    def test_static_nodes(self):
        self.compare(
            "--nproc_per_node=2 --nnodes=2 --node_rank={node} --master_addr=127.0.0.1 "
            "--master_port={port} describe.py",
            4,
            nodes=2,
        )

    def test_c10d_nodes(self):
        self.compare(
            "--nnodes 2 --nproc_per_node 2 --rdzv_id 4711 --rdzv_backend c10d "
            "--rdzv_endpoint 127.0.0.1:{port} --max_restarts 3 describe.py",
            4,
            nodes=2,
        )

    def test_elastic_nodes(self):
        self.compare(
            "--nnodes=1:2 --nproc-per-node=1 --max-restarts=3 --rdzv-id=job --rdzv-backend=c10d "
            "--rdzv-endpoint=127.0.0.1:{port} --rdzv-conf=last_call_timeout=100 describe.py",
            2,
            nodes=2,
        )

    def test_kubeflows_variables(self):
        self.compare(
            "PET_NNODES=2 PET_NPROC_PER_NODE=1 PET_NODE_RANK={node} PET_MASTER_ADDR=127.0.0.1 "
            "PET_MASTER_PORT={port} describe.py",
            2,
            nodes=2,
        )


class FlagsTest(Case):
    def test_every_flag_and_variable_of_torchrun_is_known(self):
        from torch.distributed.argparse_util import check_env, env
        from torch.distributed.run import get_args_parser

        help_text = "".join(
            self.start("rdzv-run", flag).finish() for flag in ["--help", "--help-torchrun"]
        )
        for action in get_args_parser()._actions:
            # Each flag is given wrongly, in the way that only a flag of its kind can be.
            suffix, complaint = ("=1", "takes no") if action.nargs == 0 else ("", "needs a")
            for flag in action.option_strings:
                output = self.start("rdzv-run", flag + suffix).finish(2)
                self.assertIn(f"{flag.replace('_', '-')}: it {complaint} value", output)
                self.assertRegex(help_text, rf" {flag.replace('_', '-')}\b")
            # Any variable of torchrun's makes -n needless, so the next mistake is found.
            if isinstance(action, (env, check_env)):
                variable = f"PET_{action.dest.upper()}=0"
                argv = ["env", "-uPET_LOCAL_ADDR", variable, "rdzv-run", "--bind=x", "true"]
                self.assertNotIn("with -n", self.start(*argv).finish(2))
