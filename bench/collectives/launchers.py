# SPDX-License-Identifier: MIT
"""Starts the ranks of rdzv and of Open MPI, on one node or in two network namespaces."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE

CORES = 2
INTERFACE = "wire"
ADDRESSES = ("192.0.2.1", "192.0.2.2")
TIMEOUT_SECONDS = 120

# These only keep Open MPI on loopback, and let root run it. Its tuning and binding are its own.
MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "PMIX_MCA_ptl_tcp_if_include": "lo",
}

Command = list[str]


@dataclass(frozen=True)
class Nodes:
    """Two network namespaces with a link between them."""

    enter: list[Command]  # For each, what runs a command there.
    key: Path


@contextlib.contextmanager
def namespace() -> Iterator[int]:
    """Gives the id of a process in a new network namespace. It ends when its input does."""
    command = ["unshare", "--net", "sh", "-c", "echo && exec cat"]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE) as holder:
        if not holder.stdout or not holder.stdout.readline():
            raise OSError("no network namespace could be made")
        yield holder.pid


def ip(enter: Command, words: str) -> str:
    command = [*enter, "ip", *words.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise OSError(f"ip {words}: {result.stderr.strip()}")
    return result.stdout


def await_link(enter: Command) -> None:
    """The kernel takes up to a second to call it running, and until then libfabric ignores it."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while "state UP" not in ip(enter, f"link show {INTERFACE}"):
        if time.monotonic() > deadline:
            raise OSError("the link between the namespaces stays down")
        time.sleep(0.05)


@contextlib.contextmanager
def two_nodes(store_cli: str) -> Iterator[Nodes]:
    """Raises OSError where that is not allowed."""
    with namespace() as first, namespace() as second, tempfile.TemporaryDirectory() as folder:
        enter = [["nsenter", f"--net=/proc/{pid}/ns/net"] for pid in (first, second)]
        ip(enter[0], f"link add {INTERFACE} type veth peer name {INTERFACE} netns {second}")
        for node, address in zip(enter, ADDRESSES, strict=True):
            ip(node, f"address add {address}/24 dev {INTERFACE}")
            ip(node, f"link set {INTERFACE} up")
            ip(node, "link set lo up")
        for node in enter:
            await_link(node)
        key = Path(folder, "key")
        subprocess.run([store_cli, "keygen", key], check=True)
        yield Nodes(enter, key)


@contextlib.contextmanager
def busy_process() -> Iterator[None]:
    """Competes for the processors that this process may use, as a data loader would."""
    command = ["timeout", str(TIMEOUT_SECONDS), "sh", "-c", "while :; do :; done"]
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.terminate()


@contextlib.contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Confines this process, and so those that it starts."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


class Launchers:
    """Each method that takes a program gives the commands which, run together, are its job."""

    def __init__(self, build: Path) -> None:
        self.build = build
        self.env = {
            name: value for name, value in os.environ.items() if not name.startswith("RDZV_")
        }
        self.env["LD_LIBRARY_PATH"] = ":".join(map(str, sorted(build.glob("*/.libs"))))
        self.env |= MPI_ENVIRONMENT

    def built(self, name: str) -> str:
        """The program itself, without the script that libtool may have put in its place."""
        script = self.build / name
        program = script.parent / ".libs" / script.name
        return str(program if program.exists() else script)

    def rdzv(self, ranks: int, program: Command, nodes: Nodes | None = None) -> list[Command]:
        launcher = self.built("tools/rdzv-run/rdzv-run")
        if not nodes:
            return [[launcher, "-n", str(ranks), *program]]
        options = f"-n {ranks // 2} --nodes 2 --serve -e {ADDRESSES[0]}:29300 -j bench".split()
        options += ["--token-file", str(nodes.key)]
        return [
            [*enter, launcher, *options, "--node-rank", str(node), *program]
            for node, enter in enumerate(nodes.enter)
        ]

    def mpi(self, ranks: int, program: Command, nodes: Nodes | None = None) -> list[Command]:
        if not nodes:
            # Left to itself, mpirun counts the machine's cores, not those that it may use.
            slots = f"--oversubscribe --host localhost:{CORES}".split() if ranks > CORES else []
            return [["mpirun", *slots, "-n", str(ranks), *program]]

        # One mpirun starts both halves, and the second reaches it over the link.
        reach = f"PMIX_MCA_ptl_tcp_if_include={INTERFACE} PMIX_MCA_ptl_tcp_remote_connections=1"
        options = f"--mca btl self,tcp --mca btl_tcp_if_include {INTERFACE}"
        half = ["-n", str(ranks // 2)]
        first = [*nodes.enter[0], *f"env {reach} mpirun {options}".split(), *half, *program]
        return [[*first, ":", *half, *nodes.enter[1], *program]]

    def run(self, commands: list[Command]) -> str:
        """Run a job to its end, and return what its first command printed."""
        try:
            return self.run_once(commands)
        except subprocess.TimeoutExpired:
            # A peer's rare hang must not cost all the figures. One of ours is a bug to find.
            if "mpirun" not in commands[0]:
                raise
            print("mpirun hung, and is run again.", file=sys.stderr)
            return self.run_once(commands)

    def run_once(self, commands: list[Command]) -> str:
        with contextlib.ExitStack() as stack:
            processes = []
            for command in commands:
                process = subprocess.Popen(
                    command, env=self.env, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, text=True
                )
                processes.append(stack.enter_context(process))
                stack.callback(process.terminate)
            outputs = [process.communicate(timeout=TIMEOUT_SECONDS) for process in processes]
        if any(process.returncode != 0 for process in processes):
            errors = "".join(stderr for _, stderr in outputs)
            raise RuntimeError(f"{' '.join(commands[0])} failed:\n{errors}")
        return outputs[0][0]
