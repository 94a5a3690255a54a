# SPDX-License-Identifier: MIT
"""The last release beside today's programs. build-release makes it."""

import os
import unittest
from pathlib import Path

from fixture import BUILD, Case, Daemon

RELEASE = Path(os.environ.get("RDZV_TEST_RELEASE", "")).resolve()
OLD_CLI = RELEASE / "tools/store-cli/store-cli"
OLD_LAUNCHER = RELEASE / "tools/rdzv-run/rdzv-run"

# Every answer must follow from the one before, so a lost or a repeated add is seen.
COUNTER = """
import os, torch.distributed as dist
store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), is_master=False)
store.set("torch.rendezvous.count", "as an agent keeps its state")
count = 0
while not store.check(["stop"]):
    assert store.check(["torch.rendezvous.count"])
    count += 1
    assert store.add("count", 1) == count
    if count % 20 == 0:
        print("at", count)
print("counted", count)
"""


@unittest.skipUnless(os.environ.get("RDZV_TEST_RELEASE"), "RDZV_TEST_RELEASE is not set")
class ReleaseTest(Case):
    def start_old_daemon(self, *flags):
        self.installed = self.folder / "rdzvd"
        self.installed.symlink_to(RELEASE / "daemon/rdzvd")
        return Daemon(self, *flags, program=self.installed, cli=OLD_CLI)

    def upgrade(self, daemon):
        self.installed.unlink()
        self.installed.symlink_to(BUILD / "daemon/rdzvd")
        daemon.upgrade()
        running = Path(f"/proc/{daemon.process.popen.pid}/exe")
        self.assertEqual(running.resolve(), self.installed.resolve())

    def count_through_an_upgrade(self, *flags):
        """Return the daemon and the count. A released client waits throughout."""
        daemon = self.start_old_daemon(*flags)
        job = daemon.create_job("count")
        counter = self.start("python", "-c", COUNTER, **job)
        waiter = self.start(OLD_CLI, "get", "--wait", "stop", **job)
        counter.wait_for("^at ")
        daemon.wait_until_blocked("count", "stop")

        self.upgrade(daemon)
        counter.wait_for("^at (.|\n)*^at ", after=len(counter.output))
        daemon.cli("-jcount", "set", "stop", "now")
        self.assertEqual(waiter.finish(), "now")
        count = counter.finish().split()[-1]
        self.assertEqual(daemon.cli("-jcount", "get", "count")["value"], count)
        self.assertNotIn("dropped", daemon.process.output)
        return daemon, count

    def test_an_upgrade_under_a_client_that_counts(self):
        self.count_through_an_upgrade()

    def test_an_upgrade_under_a_client_that_counts_with_a_state_folder(self):
        flags = ["--state-dir", self.folder / "state"]
        daemon, count = self.count_through_an_upgrade(*flags)

        daemon.process.popen.kill()
        daemon.process.popen.wait()
        self.assertEqual(Daemon(self, *flags).cli("-jcount", "get", "count")["value"], count)

    def test_a_run_that_began_under_the_release_keeps_its_keys_until_the_next(self):
        daemon = self.start_old_daemon()
        job = daemon.create_job("train") | {"WORLD_SIZE": 2, "TRAIN_FRESH": 1}
        early = self.start("python", "train.py", RANK=0, **job)
        daemon.wait_until_blocked("train", "cpu//0/1")

        self.upgrade(daemon)
        self.assert_trained([early, self.start("python", "train.py", RANK=1, **job)], 2)
        self.assert_trained([self.start("python", "train.py", RANK=i, **job) for i in range(2)], 2)

    def test_the_released_store_cli_uses_todays_daemon(self):
        daemon = Daemon(self, cli=OLD_CLI)
        job = daemon.create_job("old")

        def cli(*arguments, status=0):
            return self.start(OLD_CLI, *arguments, **job).finish(status)

        cli("set", "a", "1")
        self.assertEqual(cli("add", "a", "2"), "3\n")
        cli("push", "q", "item")
        self.assertEqual(cli("pop", "q"), "item")
        self.assertEqual(cli("keys"), "a\n")
        self.assertIn('missing key "b"', cli("-t50ms", "get", "--wait", "b", status=3))
        self.assertIn("old", cli("jobs"))
        self.assertIn(job["MASTER_PORT"], cli("job", "show", "old"))
        cli("job", "abort", "old")
        self.assertIn("was aborted", cli("job", "show", "old"))
        cli("job", "destroy", "old")
        self.assertEqual(daemon.job_names(), ["default"])

    def test_released_launchers_and_ranks_use_todays_daemon(self):
        daemon = Daemon(self)

        def launch(job, script):
            flags = ["-n2", "--nodes=2", "-e", daemon.endpoint, "-j", job]
            return [
                self.start(
                    OLD_LAUNCHER, *flags, f"--node-rank={i}", "sh", "-c", script, CLI=OLD_CLI
                )
                for i in range(2)
            ]

        for launcher in launch("meet", '"$CLI" barrier all && "$CLI" add met 1'):
            launcher.finish()
        self.assertEqual(daemon.cli("-jmeet", "get", "met")["value"], "4")

        script = '"$CLI" barrier all; [ "$RDZV_RANK" = 3 ] && exit 9; "$CLI" get --wait never'
        for launcher in launch("fail", script):
            self.assertRegex(launcher.finish(9), "rank 3 .*exited with status 9")

    def test_programs_that_were_built_for_the_release_run_on_todays_libraries(self):
        folders = [BUILD / part / ".libs" for part in ("client", "collectives", "daemon")]
        env = {"LD_LIBRARY_PATH": ":".join(map(str, folders))}

        for program in RELEASE / "examples/controller", RELEASE / "examples/experts":
            loaded = self.start("ldd", program, **env).finish()
            self.assertIn(f"{folders[1]}/librdzv-coll.so.0", loaded)
            self.assertNotIn(str(RELEASE), loaded)
            self.start("rdzv-run", "-n4", program, **env).finish()
