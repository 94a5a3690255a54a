# SPDX-License-Identifier: MIT
"""The timed launches. Ranks are shell commands, so that no time is the interpreter's."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL

HANG_SECONDS = 300

SAY_STARTED = 'echo "started $EPOCHREALTIME in a world of $WORLD_SIZE"'

# The ranks that survive read a pipe whose only writer is the rank that dies. So they fail at its
# death, as DDP's ranks do at a closed socket. Without that, torchrun would notice nothing.
DYING_RANK = f'exec 3<>"$0"; {SAY_STARTED}; exec sleep {HANG_SECONDS}'
SURVIVING_RANK = f"""
if [ $WORLD_SIZE = 3 ]; then exec 3<"$0"; {SAY_STARTED}; read -r <&3; exit 1; fi
{SAY_STARTED}; exec sleep {HANG_SECONDS}
"""


@dataclass(frozen=True)
class Launcher:
    program: Path
    rdzvd: Path | None = None
    """Where an elastic job meets. Without it, the first launcher serves the store."""
    backend: str = "c10d"


@dataclass(frozen=True)
class Process:
    popen: subprocess.Popen[bytes]
    log: Path

    def fail_if_hopeless(self, deadline: float, awaited: str) -> None:
        if self.popen.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"no {awaited} from {self.popen.args!r}:\n{self.log.read_text()}")

    def await_text(self, pattern: str) -> str:
        """What the pattern's group matched. Times are read from the text, so polling can be slow."""
        deadline = time.monotonic() + HANG_SECONDS
        while not (match := re.search(pattern, self.log.read_text())):
            self.fail_if_hopeless(deadline, pattern)
            time.sleep(0.05)
        return match[1]

    def await_rank(self, world_size: int) -> float:
        """When a rank started in a world of that size."""
        return float(self.await_text(rf"started (\S+) in a world of {world_size}\n"))

    def await_port(self, port: int) -> None:
        deadline = time.monotonic() + HANG_SECONDS
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return
            self.fail_if_hopeless(deadline, f"port {port}")
            time.sleep(0.05)


def family_of(pid: int) -> list[int]:
    """The process and its descendants. torchrun's ranks are in sessions of their own."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_bytes().rpartition(b")")[2].split()[1])
    family = [pid]
    index = 0
    while index < len(family):
        family += [child for child, parent in parents.items() if parent == family[index]]
        index += 1
    return family


def kill(pids: list[int]) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def environment(folder: str, variables: dict[str, str]) -> dict[str, str]:
    """Without any setting of either launcher. A killed torchrun leaves files in TMPDIR."""
    own = {key: value for key, value in os.environ.items() if not key.startswith(("RDZV_", "PET_"))}
    return own | {"LC_NUMERIC": "C", "LC_ALL": "", "TMPDIR": folder} | variables


@contextlib.contextmanager
def running(argv: list[str], variables: dict[str, str]) -> Iterator[Process]:
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("ab") as log:
        env = environment(folder, variables)
        with subprocess.Popen(argv, env=env, stdin=DEVNULL, stdout=log, stderr=log) as popen:
            try:
                yield Process(popen, Path(log.name))
            finally:
                if popen.poll() is None:
                    kill(family_of(popen.pid))


def command(launcher: Launcher, flags: str, script: str, *arguments: str) -> list[str]:
    return [str(launcher.program), *flags.split(), "--no-python", "bash", "-c", script, *arguments]


def time_first_rank(launcher: Launcher, ranks: int) -> float:
    argv = command(launcher, f"--standalone --nproc-per-node {ranks}", SAY_STARTED)
    with tempfile.TemporaryDirectory() as folder:
        env = environment(folder, {})
        began = time.time()
        result = subprocess.run(
            argv, env=env, capture_output=True, text=True, timeout=HANG_SECONDS, check=False
        )
    starts = [float(text) for text in re.findall(r"started (\S+)", result.stdout)]
    if result.returncode != 0 or len(starts) != ranks:
        raise RuntimeError(f"{argv} failed:\n{result.stderr}")
    return min(starts) - began


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def time_recovery(launcher: Launcher) -> float:
    """Three nodes of one rank, all on loopback. The one that dies does not serve the store."""
    port = free_port()
    endpoint = f"127.0.0.1:{port}"
    flags = "--nnodes 2:3 --nproc-per-node 1 --max-restarts 3"
    flags += f" --rdzv-backend {launcher.backend} --rdzv-endpoint {endpoint} --rdzv-id bench"

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        pipe = f"{folder}/pipe"
        os.mkfifo(pipe)
        variables = {}
        if launcher.rdzvd:
            daemon = stack.enter_context(running([str(launcher.rdzvd), "--listen", endpoint], {}))
            variables["RDZV_ENDPOINT"] = daemon.await_text(r"listening on (\S+)\n")

        def start_node(script: str) -> Process:
            return stack.enter_context(running(command(launcher, flags, script, pipe), variables))

        first = start_node(SURVIVING_RANK)
        first.await_port(port)
        survivors = [first, start_node(SURVIVING_RANK)]
        dying = start_node(DYING_RANK)
        for node in [dying, *survivors]:
            node.await_rank(world_size=3)

        doomed = family_of(dying.popen.pid)
        died = time.time()
        kill(doomed)
        recovered = max(node.await_rank(world_size=2) for node in survivors)
    return recovered - died
