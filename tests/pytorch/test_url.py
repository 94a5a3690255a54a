# SPDX-License-Identifier: MIT
"""init_process_group(init_method="rdzv://")."""

import os
import signal
import sys
import time
from datetime import timedelta

from fixture import Daemon, recipe
from forks import ForkCase, is_running, kill, relays_of, wait_until
from hosts import SUBNET, Hosts
from test_launchers import mpirun, needs_mpirun

TRAIN = f"""
{recipe("pytorch", "With any other launcher")}
import os, train
os.write(1, "local rank {{LOCAL_RANK}} at {{MASTER_ADDR}}\\n".format_map(os.environ).encode())
train.main()
"""


def init(url="rdzv://", **options):
    import torch.distributed as dist

    dist.init_process_group("gloo", init_method=url, **options)
    return dist.distributed_c10d._get_default_store()


def train_repeatedly(times, url, options):
    import train

    for _ in range(times):
        init(url, **options)
        train.main()
    wait_until(lambda: not relays_of(os.getpid()), "each store has taken its relay along")


def start_and_wait(options):
    init(**options)
    print("ready")
    signal.pause()


def fail_to_start(url, options):
    try:
        init(url, **options)
    except (ValueError, RuntimeError) as error:
        print(f"{type(error).__name__}: {error}")
    assert not relays_of(os.getpid())


def leave_a_note_and_exit():
    store = init(rank=0, world_size=2)
    if (child := os.fork()) == 0:
        time.sleep(1000)
    print(f"relay {relays_of(os.getpid())[0]}, child {child}")
    store.set("note", "x" * 100_000)
    os._exit(0)


def read_the_note(gate):
    store = init(rank=1, world_size=2)
    print("ready")
    wait_until(gate.exists, "the gate opens")
    assert len(store.get("note")) == 100_000
    assert store.add("count", 1) == 1


class UrlTest(ForkCase):
    def use_daemon(self, *flags):
        self.daemon = Daemon(self, *flags)
        self.env = {"RDZV_ENDPOINT": self.daemon.endpoint, "TRAIN_FRESH": 1}

    def test_ranks_come_from_arguments_from_variables_or_from_the_daemon(self):
        self.use_daemon()
        for options, env in [
            (lambda rank: {"rank": rank, "world_size": 2}, lambda rank: {}),
            (lambda rank: {"world_size": 2}, lambda rank: {}),
            (lambda rank: {}, lambda rank: {"WORLD_SIZE": 2}),
            (lambda rank: {}, lambda rank: {"RANK": rank, "WORLD_SIZE": 2}),
            (lambda rank: {}, lambda rank: {"SLURM_PROCID": rank, "SLURM_NTASKS": 2}),
        ]:
            ranks = [
                self.fork(train_repeatedly, 1, "rdzv://", options(rank), **self.env, **env(rank))
                for rank in range(2)
            ]
            self.assert_trained(ranks, 2)

    def test_the_url_names_the_daemon_and_the_job_and_each_call_gets_an_empty_store(self):
        self.use_daemon("--max-job-children=2")
        url = f"rdzv://{self.daemon.endpoint}/mine"
        ranks = [
            self.fork(train_repeatedly, 5, url, {"world_size": 2}, TRAIN_FRESH=1) for _ in range(2)
        ]
        self.assertEqual("".join(rank.finish() for rank in ranks).count("trained"), 10)
        self.assertIn("job mine.5: created", self.daemon.process.output)
        wait_until(lambda: self.daemon.job_names() == ["default", "mine"], "the stores have ended")

    def test_a_rerun_takes_the_place_of_a_rank_that_died_while_it_waited(self):
        self.use_daemon("--peer-timeout=2s")

        def start(rank):
            place = {"rank": rank, "world_size": 2}
            return self.fork(train_repeatedly, 1, "rdzv://", place, **self.env)

        def has_joined():
            return "torch" in str(self.daemon.cli("job", "show", "default")["groups"])

        crashed = start(0)
        wait_until(lambda: "default" in self.daemon.job_names() and has_joined(), "it has joined")
        os.kill(crashed.popen.pid, signal.SIGSTOP)
        second = start(1)
        second.wait_for("waiting for another process")
        kill(crashed.popen.pid)
        self.assert_trained([start(0), second], 2)

    def test_a_world_of_one_needs_no_daemon(self):
        self.assert_trained([self.fork(train_repeatedly, 1, "rdzv://", {})], 1)

    def test_failures_say_what_to_do(self):
        self.use_daemon()
        here, soon = f"rdzv://{self.daemon.endpoint}", {"timeout": timedelta(seconds=1)}
        for url, options, pattern in [
            ("rdzv://", {"world_size": 2}, "DistNetworkError.*set RDZV_ENDPOINT"),
            ("rdzv://", {"rank": 1}, "ValueError.*needs a world_size"),
            ("rdzv://?size=2", {}, "ValueError.*but not size"),
            (f"{here}/a/b", {}, "ValueError.*a/b"),
            (here, {"rank": 2, "world_size": 2}, "ValueError.*no rank 2"),
            (here, {"rank": 1, "world_size": 3} | soon, "DistStoreError.*missing ranks 0, ?2"),
            ("rdzv://127.0.0.1:1", soon, "DistNetworkError.*127.0.0.1:1"),
        ]:
            self.assertRegex(self.fork(fail_to_start, url, options).finish(), pattern)

    def test_the_store_outlives_rank_0_with_its_last_write_and_a_suspension(self):
        self.use_daemon("--peer-timeout=500ms")
        first = self.fork(leave_a_note_and_exit, **self.env, RDZV_PEER_TIMEOUT="1m")
        second = self.fork(read_the_note, self.gate, **self.env, RDZV_PEER_TIMEOUT="1m")
        relay, child = map(int, first.wait_for(r"relay (\d+), child (\d+)").groups())
        self.addCleanup(kill, child)
        wait_until(lambda: not is_running(relay), "the relay has ended, despite the forked child")

        second.wait_for("ready")
        (relay,) = relays_of(second.popen.pid)
        for number in signal.SIGSTOP, signal.SIGCONT:
            second.send(number)
            os.kill(relay, number)
            time.sleep(1 if number == signal.SIGSTOP else 0)
        self.gate.touch()
        second.finish()

    def test_kills_do_not_use_up_the_children_and_cost_no_other_child(self):
        self.use_daemon("--max-job-children=3")
        self.daemon.cli("job", "create", "default", "--child")
        self.fork(start_and_wait, {}, **self.env).wait_for("ready")
        for _ in range(3):
            rank = self.fork(start_and_wait, {}, **self.env)
            rank.wait_for("ready")
            kill(*relays_of(rank.popen.pid), rank.popen.pid)
            # The live rank's store and its reporter remain.
            wait_until(lambda: self.daemon.cli("job", "show", "default")["clients"] == 2, "it ends")
        self.assertEqual(self.daemon.job_names(), [f"default{n}" for n in ("", ".1", ".2", ".5")])

    @needs_mpirun
    def test_mpirun(self):
        self.use_daemon()
        launch = self.start(*mpirun(2), sys.executable, "-Bc", TRAIN, **self.env)
        self.assertIn("local rank 1", self.assert_trained([launch], 2))

    def test_rdzv_run_whose_job_is_a_child_already(self):
        self.use_daemon()
        argv = ["rdzv-run", "-n1", "-j", "train", "--fresh-job", sys.executable, "-Bc", TRAIN]
        self.assert_trained([self.start(*argv, **self.env)], 1)
        self.assertIn("job train.2: created", self.daemon.process.output)

    def test_two_hosts_with_a_token_go_on_after_a_restart_of_the_daemon(self):
        hosts = Hosts(self)
        env = hosts.create_job("train") | {"WORLD_SIZE": 2, "TRAIN_GATE": self.gate}
        # The hosts' names mean nothing, and nobody tells Gloo the interface.
        named = ["unshare", "--uts", "sh", "-c", 'hostname nameless; exec "$@"', "sh"]
        program = ["env", "-u", "GLOO_SOCKET_IFNAME", sys.executable, "-Bc", TRAIN]
        ranks = [
            self.start(*host, *named, *program, RANK=rank, **env)
            for rank, host in enumerate(hosts.nodes)
        ]
        for rank in ranks:
            rank.wait_for(f"local rank 0 at {SUBNET}1$")
        hosts.kill_and_restart_daemon()
        self.gate.touch()
        self.assert_trained(ranks, 2)
