# SPDX-License-Identifier: MIT
"""A daemon for each test, and ranks that are threads or programs."""

import contextlib
import importlib
import os
import re
import signal
import subprocess
import sys
import textwrap
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rdzv

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("RDZV_TEST_BUILDDIR", ".")).resolve()

# Only a hang reaches it.
HANG_SECONDS = 60

for variable in list(os.environ):
    if re.match(r"RDZV_(?!TEST_)|MASTER_|TORCH|OMPI_|PMI|SLURM_|(RANK|WORLD_SIZE)$", variable):
        del os.environ[variable]

# A shell starts its background jobs with SIGINT ignored, and our programs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def need(module):
    try:
        return importlib.import_module(module)
    except ImportError:
        raise unittest.SkipTest(f"{module} is not installed") from None


def wait_until(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


class Program:
    """Python, with its two streams in one pipe. It is killed if it hangs."""

    def __init__(self, argv, env):
        self.popen = subprocess.Popen(
            argv,
            env=os.environ | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.timer = threading.Timer(HANG_SECONDS, self.popen.kill)
        self.timer.start()

    def line(self):
        return self.popen.stdout.readline().rstrip("\n")

    def finish(self, status=0):
        """Require that status, and return the rest of the output."""
        output = self.popen.stdout.read()
        assert self.popen.wait() == status, f"the status is {self.popen.returncode}:\n{output}"
        return output

    def stop(self):
        self.timer.cancel()
        self.popen.kill()
        self.popen.wait()
        self.popen.stdout.close()


class Case(unittest.TestCase):
    def setUp(self):
        self.server = rdzv.Server()
        self.addCleanup(self.server.close)
        self.client = self.new_client()
        self.client.connect()  # Or a test's short timeout could end while it connects.
        self.pool = ThreadPoolExecutor(8)
        self.addCleanup(self.pool.shutdown)

    def new_client(self, **options):
        client = rdzv.Client(self.server.endpoint, **{"timeout": HANG_SECONDS} | options)
        self.addCleanup(client.close)
        return client

    def in_group(self, size, function, nodes=1):
        """Run function(group) on each rank. Returns the results, in rank order."""

        def run(rank):
            node = f"node{rank * nodes // size}"
            group = self.new_client().join(rank=rank, size=size, node=node)
            # Not "with", whose loss would hide the first failure behind its consequences.
            with contextlib.closing(group):
                return function(group)

        futures = [self.pool.submit(run, rank) for rank in range(size)]
        errors = [error for future in futures if (error := future.exception())]
        if errors:
            raise min(errors, key=lambda error: isinstance(error, rdzv.PeerLost))
        return [future.result() for future in futures]

    def in_comm(self, size, function, nodes=1, **options):
        def run(group):
            with rdzv.Communicator(group, **options) as comm:
                return function(comm)

        return self.in_group(size, run, nodes)

    def start(self, *argv, **env):
        program = Program([str(word) for word in argv], env)
        self.addCleanup(program.stop)
        return program

    def start_python(self, code, **env):
        """Run code that has rdzv, os, signal and sys, and this test's daemon."""
        code = f"import os, signal, sys, rdzv\n{textwrap.dedent(code)}"
        env = {"RDZV_ENDPOINT": self.server.endpoint} | env
        return self.start(sys.executable, "-uB", "-c", code, **env)

    def wait_for_report(self, text):
        """Wait until the daemon's report on the job shows that somebody waits."""
        show = "store-cli", "-e", self.server.endpoint, "job", "show", "default"
        wait_until(lambda: text in self.start(*show).finish())
