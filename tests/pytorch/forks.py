# SPDX-License-Identifier: MIT
"""Functions that run as programs, in forks of one process that has imported PyTorch already."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

from fixture import HANG_SECONDS, HERE, Case, Process, base_environment

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["torch.distributed.run"])


def _run(function, arguments, env, log):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(HERE)
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.stdout.reconfigure(line_buffering=True)
    # A shell starts a background job with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    function(*arguments)


class _Popen:
    """As much of subprocess.Popen as Process uses."""

    def __init__(self, *arguments):
        self.process = CONTEXT.Process(target=_run, args=arguments)
        self.process.start()
        self.pid, self.kill = self.process.pid, self.process.kill
        self.terminate = self.process.terminate

    @property
    def returncode(self):
        return self.process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self.process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.process.name, timeout)


class Fork(Process):
    def __init__(self, function, arguments, env, log):
        self.argv, self.log = [function.__name__, *arguments], log
        log.touch()
        variables = base_environment() | {name: str(value) for name, value in env.items()}
        self.popen = _Popen(function, arguments, variables, log)

    def send(self, number):
        os.kill(self.popen.pid, number)


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def relays_of(pid):
    """The relays that the process's main thread has started."""
    with open(f"/proc/{pid}/task/{pid}/children") as file:
        children = file.read().split()
    found = []
    for child in children:
        try:
            if os.readlink(f"/proc/{child}/exe").endswith("rdzv-relay"):
                found.append(int(child))
        except (FileNotFoundError, ProcessLookupError):
            pass
    return found


def wait_until(condition, what):
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.02)


def kill(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGKILL)


class ForkCase(Case):
    def fork(self, function, *arguments, **env):
        """Like start(), for a function at the top of a module."""
        self.started += 1
        folders = {"TMPDIR": self.folder, "XDG_CONFIG_HOME": self.folder}
        fork = Fork(function, arguments, folders | env, self.folder / f"{self.started}.log")
        self.addCleanup(fork.stop)
        return fork
