# SPDX-License-Identifier: MIT
"""Programs with captured output, an rdzvd for one test, and jobs that run train.py."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("RDZV_TEST_BUILDDIR", ".")).resolve()
PROGRAMS = ["daemon", "tools/store-cli", "tools/rdzv-run", "tools/rdzv-perf"]

# Only a hang reaches it.
HANG_SECONDS = 120


def base_environment():
    """Ours, without any surrounding job's variables, and with everything on loopback."""
    foreign = re.compile(r"RDZV_|MASTER_|TORCH|PET_|OMPI_|PMI|SLURM_|(LOCAL_)?(RANK|WORLD_SIZE)$")
    folders = [*(BUILD / program for program in PROGRAMS), Path(sys.executable).parent]
    return {name: value for name, value in os.environ.items() if not foreign.match(name)} | {
        "PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]]),
        "GLOO_SOCKET_IFNAME": "lo",
        "PET_LOCAL_ADDR": "127.0.0.1",
        "OMP_NUM_THREADS": "1",
        "PYTHONUNBUFFERED": "1",
    }


def recipe(page, heading):
    """The first block of code under that heading, in that page of the manual."""
    text = (HERE.parent.parent / f"docs/{page}.md").read_text()
    pattern = rf"^#+ {re.escape(heading)}\n.*?^```\w+\n(.*?)\n```"
    return re.search(pattern, text, re.MULTILINE | re.DOTALL)[1]


class Process:
    """A program that runs in this folder. Its two streams go to one file."""

    def __init__(self, argv, env, log):
        self.argv, self.log = argv, log
        with log.open("w") as file:
            self.popen = subprocess.Popen(
                argv,
                env=base_environment() | {name: str(value) for name, value in env.items()},
                cwd=HERE,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def fail(self, problem):
        raise AssertionError(f"{self.argv} {problem}:\n{self.output[-6000:]}")

    def wait_for(self, pattern, after=0):
        """Wait for a match in the output's whole lines, from the offset `after` on."""
        deadline = time.monotonic() + HANG_SECONDS
        while True:
            over = self.popen.poll() is not None or time.monotonic() > deadline
            lines = self.output.rpartition("\n")[0]
            if match := re.compile(pattern, re.MULTILINE).search(lines, after):
                return match
            if over:
                self.fail(f"did not print {pattern!r}")
            time.sleep(0.02)

    def finish(self, status=0):
        """Wait for the end, require that status, and return the output."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(HANG_SECONDS)
        if self.popen.returncode != status:
            self.fail(f"has the status {self.popen.returncode}, not {status}")
        return self.output

    def stop(self):
        """Politely first, so that a launcher takes its ranks along."""
        self.popen.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(10)
        self.popen.kill()
        self.popen.wait()


class Daemon:
    def __init__(self, case, *flags, program="rdzvd", cli="store-cli"):
        self.case, self.cli_program = case, cli
        self.process = case.start(program, "--listen=127.0.0.1:0", "--torch-ports=any", *flags)
        self.endpoint = self.process.wait_for(r"listening on (\S+)")[1]
        self.process.wait_for("ready$")

    def cli(self, *arguments):
        """Run store-cli, and return its JSON."""
        cli = self.case.start(self.cli_program, "--json", "-e", self.endpoint, *arguments)
        return json.loads(cli.finish())

    def create_job(self, name, *flags):
        """Create a job with a PyTorch port, and return its variables."""
        return self.cli("job", "create", name, "--torch", *flags)["env"]

    def job_names(self):
        return sorted(job["name"] for job in self.cli("jobs")["jobs"])

    def wait_until_blocked(self, job, key):
        deadline = time.monotonic() + HANG_SECONDS
        while key not in json.dumps(self.cli("job", "show", job)["waits"]):
            self.case.assertLess(time.monotonic(), deadline, f"nobody waits for {key}")
            time.sleep(0.1)

    def upgrade(self):
        before = len(self.process.output)
        self.process.popen.send_signal(signal.SIGUSR2)
        self.process.wait_for("^ready$", after=before)


class Case(unittest.TestCase):
    """However a test ends, its programs are stopped and its folder is removed."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="rdzv-")))
        self.gate = self.folder / "gate"  # For train.py's TRAIN_GATE; touch it to open it.
        self.started = 0

    def start(self, *argv, **env):
        self.started += 1
        log = self.folder / f"{self.started}.log"
        folders = {"TMPDIR": self.folder, "XDG_CONFIG_HOME": self.folder}
        process = Process([str(word) for word in argv], folders | env, log)
        self.addCleanup(process.stop)
        return process

    def torchrun(self, job, *flags, rendezvous="", **env):
        """A c10d agent that meets on the port of `job`, and runs train.py."""
        return self.start(
            "torchrun",
            "--rdzv-backend=c10d",
            f"--rdzv-endpoint={job['MASTER_ADDR']}:{job['MASTER_PORT']}",
            f"--rdzv-id={job['RDZV_JOB']}",
            f"--rdzv-conf=is_host=false,{rendezvous}".rstrip(","),
            *flags,
            "train.py",
            **env,
        )

    def kill_node(self, agent, worker_pid):
        """As when the machine dies. torchrun's workers would outlive their agent."""
        agent.popen.kill()
        os.kill(worker_pid, signal.SIGKILL)

    def assert_trained(self, processes, size):
        """Require that the processes succeed, and that between them every rank finished."""
        output = "".join(process.finish() for process in processes)
        finished = re.findall(rf"rank (\d+) of {size} trained", output)
        self.assertEqual(sorted(map(int, finished)), list(range(size)), output)
        return output
