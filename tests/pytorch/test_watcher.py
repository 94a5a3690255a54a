# SPDX-License-Identifier: MIT
"""What ranks report with Gloo, when they do, and that it does them no harm."""

import ctypes
import os
import signal
import struct
import sys
import time
import unittest
from pathlib import Path
from unittest import mock

from fixture import Daemon
from forks import ForkCase, wait_until
from reports import CANNOT_REPORT, HOLDS_GIL, MESSAGE, STACKS, Reports, pending
from test_entry_points import OLD_PYTHON

# It never destroys its process group, so the interpreter ends around the watcher.
EXITS = """
import os, sys, time, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
dist.barrier()
print("ready")
while not os.path.exists(sys.argv[1]):
    time.sleep(0.02)
"""


def init(rank=0, size=1, folder=None):
    """Without the daemon, which only the watcher then uses."""
    import torch.distributed as dist

    store = dist.FileStore(str(folder / "store"), size) if folder else dist.HashStore()
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    return dist


def pause(name, folder):
    print(name)
    wait_until((folder / name).exists, f"{name} is opened")


def arrive_late(rank, folder):
    import torch

    dist = init(rank, 3, folder)
    outer = dist.new_group([0, 2], group_desc="outer")
    dist.barrier()
    if rank != 1:
        # Gloo's own counter counts these, and the numbers of collectives do not.
        (dist.send if rank == 0 else dist.recv)(torch.ones(1), 2 - rank)
        dist.barrier(outer)
    if rank == 2:
        pause("late", folder)
    dist.all_reduce(torch.ones(2, 3))
    if rank == 0:
        pause("between", folder)
        dist.send(torch.ones(1), 2, outer, tag=5)
    elif rank == 2:
        dist.recv(torch.ones(1), 0, outer, tag=5)
    pause("end", folder)


def exchange_messages(rank, folder):
    import torch

    dist = init(rank, 2, folder)
    pause("start", folder)
    while True:
        (dist.recv if rank else dist.send)(torch.ones(1), 1 - rank)
        time.sleep(0.02)


def hold_the_gil(folder):
    init().barrier()
    pause("start", folder)
    ctypes.PyDLL(None).sleep(1000)


def begin_again(folder):
    dist = init()
    dist.barrier()
    dist.barrier()
    dist.destroy_process_group()
    pause("destroyed", folder)
    init().new_group()
    dist.barrier(dist.new_group())
    pause("end", folder)


def have_a_child(folder):
    dist = init()
    if os.fork() == 0:
        dist.distributed_c10d._update_default_pg(None)
        init()
        print("the child has", len(threads("rdzv-report")), "reporters")
        os._exit(0)
    os.wait()
    pause("end", folder)


def threads(name):
    files = Path("/proc/self/task").glob("*/comm")
    return [file for file in files if file.read_text() == f"{name}\n"]


def count_reporters():
    init()
    print(len(threads("rdzv-report")), "reporters;", "rdzv" in sys.modules)


def with_changed_pytorch(change, folder):
    import torch

    bindings = torch._C._distributed_c10d
    if change == "missing":
        del bindings._dump_fr_trace
    elif change == "different":
        bindings._dump_fr_trace = mock.Mock(side_effect=TypeError("no such argument"))
    init().barrier()
    pause("end", folder)


def meet_by_url(folder):
    import torch.distributed as dist

    dist.init_process_group("gloo", init_method="rdzv:///mine", rank=0, world_size=1)
    pause("end", folder)


class WatcherTest(ForkCase):
    def setUp(self):
        super().setUp()
        self.daemon = Daemon(self)
        self.daemon.cli("job", "create", "mine")
        self.env = {"RDZV_ENDPOINT": self.daemon.endpoint, "RDZV_JOB": "mine"}
        self.reports = Reports(self, self.daemon.endpoint, "mine")

    def open(self, name):
        (self.folder / name).touch()

    def wait_for_reports(self, count):
        wait_until(lambda: len(self.reports.held()) == count, f"{count} ranks have reported")

    def wait_for_operations(self, operations):
        def found():
            return [[call.operation for call in pending(rank)] for rank in self.reports.held()]

        wait_until(lambda: found() == operations, f"the ranks are in {operations}")

    def test_long_calls_and_their_ends_are_reported_unasked(self):
        ranks = [self.fork(arrive_late, rank, self.folder, **self.env) for rank in range(3)]
        self.wait_for_operations([["all_reduce"], ["all_reduce"], []])
        first, _, late = self.reports.probe(STACKS)
        (call,) = pending(first)
        self.assertEqual((call.name, call.entered, call.finished), ("default_pg", 2, 1))
        self.assertEqual((call.members, call.arguments), (struct.pack("3I", 0, 1, 3), "6 x float"))
        self.assertGreaterEqual(min(call.waited_ms, first.idle_ms), 900)
        self.assertEqual(
            [(each.name, each.rank, each.entered, each.members) for each in late.calls],
            [("default_pg", 2, 1, call.members), ("outer", 1, 1, struct.pack("3I", 0, 2, 2))],
        )
        self.assertEqual((late.pid, late.calls[0].group), (ranks[2].popen.pid, call.group))
        self.assertIn("pause", [frame.function for frame in late.stack])

        self.open("late")
        self.wait_for_operations([[], [], ["receive with tag 5"]])
        (message,) = pending(self.reports.held()[2])
        self.assertEqual((message.name, message.flags, message.peer), ("outer", MESSAGE, 0))
        self.open("between")
        self.wait_for_operations([[], [], []])
        self.assertEqual(self.reports.probe()[0].stack, [])

    def test_sends_and_receives_are_progress(self):
        for rank in range(2):
            self.fork(exchange_messages, rank, self.folder, **self.env)
        self.wait_for_reports(2)

        def idle_ms():
            time.sleep(0.05)
            return [rank.idle_ms for rank in self.reports.probe()]

        wait_until(lambda: min(idle_ms()) > 500, "both are idle")
        self.open("start")
        wait_until(lambda: max(idle_ms()) < 500, "both make progress")

    def test_a_rank_that_holds_the_gil_answers_with_its_last_calls_and_its_stack(self):
        self.fork(hold_the_gil, self.folder, **self.env).wait_for("start")
        wait_until(lambda: any(rank.calls for rank in self.reports.probe()), "it has been read")
        self.open("start")
        wait_until(lambda: self.reports.probe()[0].state == HOLDS_GIL, "it holds the GIL")
        (rank,) = self.reports.probe(STACKS)
        self.assertEqual((rank.state, rank.stack[0].function), (HOLDS_GIL, "hold_the_gil"))
        self.assertEqual(rank.calls[0].finished, 1)
        self.assertGreaterEqual(min(rank.stale_ms, rank.idle_ms), 1000)

    def test_a_new_process_group_has_none_of_the_calls_of_the_last(self):
        rank = self.fork(begin_again, self.folder, **self.env)
        rank.wait_for("destroyed")
        wait_until(lambda: self.daemon.cli("job", "show", "mine")["clients"] == 0, "it has left")
        self.open("destroyed")
        rank.wait_for("end")
        wait_until(lambda: any(rank.calls for rank in self.reports.probe()), "it has been read")
        calls = self.reports.held()[0].calls
        self.assertEqual([(call.name, call.finished) for call in calls], [("group 2", 1)])

    def test_a_child_neither_reports_nor_ends_its_parents_reports(self):
        rank = self.fork(have_a_child, self.folder, **self.env)
        rank.wait_for("(?s)the child has 0 reporters.*end")
        self.wait_for_reports(1)
        self.assertEqual([each.pid for each in self.reports.probe()], [rank.popen.pid])

    def test_it_starts_only_in_a_job(self):
        for env, expected in [
            (self.env, "1 reporters; True"),
            (self.env | {"RDZV_WATCH": 0}, "0 reporters; False"),
            ({"RDZV_ENDPOINT": self.daemon.endpoint}, "0 reporters; False"),
            (self.env | {"RDZV_TIMEOUT": "nonsense"}, "0 reporters; True"),
        ]:
            self.assertEqual(self.fork(count_reporters, **env).finish(), f"{expected}\n")

    def test_a_rank_says_why_it_cannot_report(self):
        for change, env, note in [
            ("none", {"TORCH_FR_BUFFER_SIZE": 0}, "turned off: set TORCH_FR_BUFFER_SIZE="),
            ("missing", {}, "whose gloo records no calls"),
            ("different", {}, "cannot read: TypeError: no such argument"),
        ]:
            process = self.fork(with_changed_pytorch, change, self.folder, **self.env, **env)
            process.wait_for("end")
            wait_until(lambda note=note: note in str(self.reports.probe()), f"it says {note}")
            (rank,) = (each for each in self.reports.probe(STACKS) if note in each.note)
            self.assertEqual((rank.flags, rank.calls), (CANNOT_REPORT, []))
            self.assertIn("pause", [frame.function for frame in rank.stack])
            self.assertEqual(process.output, "end\n")

    def test_the_url_reports_in_its_job_with_its_store_as_the_world(self):
        self.fork(meet_by_url, self.folder, RDZV_ENDPOINT=self.daemon.endpoint).wait_for("end")
        self.wait_for_reports(1)
        self.assertEqual(self.reports.held()[0].world, "mine.1")

    def test_it_outlasts_a_reset_creates_no_job_and_exits_without_the_daemon(self):
        rank = self.start(sys.executable, "-Bc", EXITS, self.gate, **self.env)
        self.wait_for_reports(1)
        self.daemon.cli("job", "reset", "mine", "--force")
        self.wait_for_reports(1)

        stray = self.fork(
            hold_the_gil, self.folder, **self.env | {"RDZV_JOB": "x"}, RDZV_LOG="debug"
        )
        stray.wait_for("no job")
        self.assertEqual(self.daemon.job_names(), ["default", "mine"])

        self.daemon.process.popen.send_signal(signal.SIGSTOP)
        self.addCleanup(self.daemon.process.popen.send_signal, signal.SIGCONT)
        self.gate.touch()
        self.assertEqual(rank.finish(), "ready\n")

    @unittest.skipUnless(OLD_PYTHON, "RDZV_TEST_OLD_PYTHON is not set")
    def test_the_oldest_pytorch_gives_only_its_stack(self):
        self.start(OLD_PYTHON, "-Bc", EXITS, self.gate, **self.env).wait_for("ready")
        wait_until(lambda: "has PyTorch 2.7" in str(self.reports.probe()), "it says why")
        (rank,) = self.reports.probe(STACKS)
        self.assertEqual((rank.flags, rank.stack[-1].function), (CANNOT_REPORT, "<module>"))
