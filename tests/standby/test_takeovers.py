# SPDX-License-Identifier: MIT
"""Jobs and recorded clients live through takeovers on GlusterFS.

RDZV_TEST_TAKEOVERS asks for that many, by every fault in turn. Without it, the test is short: it
waits only once for GlusterFS to give up on a host, which takes most of a minute.
"""

import itertools
import math
import os
import time

from fixture import BUILD, HANG_SECONDS, Case
from linearizability import find_violation
from pair import ENDPOINT, Pair, on
from workload import PinnedWorker, Worker

EVERY_FAULT = [
    Pair.kill,
    Pair.freeze_briefly,
    Pair.cut_storage,
    Pair.cut_clients_and_kill,
    Pair.cut_clients_briefly,
    Pair.freeze_host,
    Pair.lose_the_lock,
    Pair.cut_storage_briefly,
    Pair.cut_both,
    Pair.freeze_and_kill,
    Pair.cut_both_briefly,
    Pair.upgrade_in_turn,
    Pair.restart_the_storage,
]
A_FEW_FAULTS = [
    Pair.kill,
    Pair.freeze_briefly,
    Pair.lose_the_lock,
    Pair.cut_clients_and_kill,
    Pair.cut_storage,
]


def choose_faults(pair):
    wanted = int(os.environ.get("RDZV_TEST_TAKEOVERS", "0"))
    if not wanted:
        return A_FEW_FAULTS
    return itertools.takewhile(lambda _: len(pair.terms) < wanted, itertools.cycle(EVERY_FAULT))


class TakeoverTest(Case):
    def start_workers(self, pair):
        token = pair.cli("job", "create", "calls")["env"]["RDZV_TOKEN"]
        self.workers = [Worker(f"worker{number}", ENDPOINT, token) for number in range(4)]
        self.pinned = {head: PinnedWorker(head, head, token) for head in ("head1", "head2")}
        for worker in self.everyone:
            worker.start()
            self.addCleanup(worker.is_over.set)

    @property
    def everyone(self):
        return [*self.workers, *self.pinned.values()]

    def await_calls(self, *workers):
        """Wait until each has had some more calls answered, or has failed."""
        deadline = time.monotonic() + HANG_SECONDS
        for worker, before in [(worker, len(worker.history)) for worker in workers]:
            while len(worker.history) < before + 10 and not worker.errors:
                self.assertLess(time.monotonic(), deadline, f"{worker.name} is not served")
                time.sleep(0.02)

    def stop_workers(self):
        for worker in self.everyone:
            worker.stop()
        return [call for worker in self.everyone for call in worker.history]

    def launch(self, pair, name, *arguments):
        """A job on both nodes. It learns of the head nodes from the daemon, as users' jobs do."""
        env = pair.cli("job", "create", name)["env"] | {"GLOO_SOCKET_IFNAME": "eth0"}
        self.assertEqual(env["RDZV_ENDPOINT"], ENDPOINT)
        return [
            self.start(*on(f"node{n + 1}"), "rdzv-run", f"--node-rank={n}", *arguments, **env)
            for n in range(2)
        ]

    def await_progress(self, pair, jobs):
        for launcher, before in [(job[0], len(job[0].output)) for job in jobs]:
            launcher.wait_for(r"(?s)(made a group|passed barriers).*\1", after=before)
        self.await_calls(*self.workers, self.pinned[pair.active.name])
        self.assertEqual([error for worker in self.everyone for error in worker.errors], [])

    def assert_only_the_active_daemon_answered(self, pair, fault_times):
        for head, began in pair.terms:
            ended = min((each for each in fault_times if each > began), default=math.inf)
            other = self.pinned["head2" if head == "head1" else "head1"]
            answered = [call for call in other.history if began < call.began <= call.ended < ended]
            self.assertEqual(answered, [], f"{other.name} answered after {head} had taken over")

    def test_nothing_is_lost_and_no_call_fails(self):
        pair = Pair(self)
        self.start_workers(pair)
        count = ["python", "count.py", self.gate, self.folder / "checkpoint"]
        barriers = [BUILD / "tests/standby/barriers", self.gate]
        pytorch_job = self.launch(pair, "pytorch", "--nodes=2", "-n1", "--torch", *count)
        c_job = self.launch(pair, "c", "--nodes=2", "-n4", "--no-relay", *barriers)
        self.await_progress(pair, [pytorch_job, c_job])

        fault_times = []
        for fault in choose_faults(pair):
            fault_times.append(time.monotonic())
            fault(pair)
            pair.standby.await_storage()
            self.await_progress(pair, [pytorch_job, c_job])
            print(f"{fault.__name__}: {time.monotonic() - fault_times[-1]:.0f} s", flush=True)

        history = self.stop_workers()
        self.gate.touch()
        for launcher in pytorch_job:
            self.assertIn("counted exactly", launcher.finish())
        for launcher in pytorch_job + c_job:
            self.assertNotIn("rdzv-run:", launcher.finish())
        for run in pair.active.runs + pair.standby.runs:
            self.assertNotRegex(run.output, r"\blost\b")
        self.assertIsNone(find_violation(history))
        self.assert_only_the_active_daemon_answered(pair, fault_times)
        print(f"{len(fault_times)} faults, {len(pair.terms)} takeovers, {len(history)} calls")

    def test_the_checker_catches_a_daemon_that_does_not_fence_itself(self):
        library = BUILD / "tests/integration/.libs/faulty_disk.so"
        (self.folder / "lease-always-renews").touch()
        pair = Pair(self, LD_PRELOAD=library, RDZV_TEST_FAULTS=self.folder)
        self.start_workers(pair)
        self.await_calls(*self.workers, self.pinned["head1"])

        pair.pass_the_lock()
        for _ in range(5):
            self.await_calls(*self.pinned.values())
        self.assertIsNotNone(find_violation(self.stop_workers()))
