# SPDX-License-Identifier: MIT
"""torchrun --rdzv-backend rdzv."""

import collections
import json
import os
import signal
import socket
from pathlib import Path

from fixture import Daemon
from forks import ForkCase, is_running, kill, relays_of, wait_until
from hosts import Hosts

Place = collections.namedtuple("Place", "rank job pid restarts")


def torchrun(*flags):
    from torch.distributed.run import main

    main(["--rdzv-backend=rdzv", *flags])


def torchrun_that_dies_after_the_join(*flags):
    from rdzv.torch._relay import Relay

    Relay.open_port = Relay.vouch = lambda *_: kill(os.getpid())
    torchrun(*flags)


def torchrun_that_connects_late(*flags):
    """It waits until the file "go" exists."""
    from rdzv.torch._relay import Relay

    def vouch_late(*arguments):
        print("held")
        wait_until(Path(flags[-1], "go").exists, "the test lets it go on")
        vouch(*arguments)

    vouch, Relay.vouch = Relay.vouch, vouch_late
    torchrun(*flags)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class BackendCase(ForkCase):
    def setUp(self):
        super().setUp()
        self.env, self.seen = {}, {}

    def use_daemon(self, *flags):
        self.daemon = Daemon(self, *flags)
        self.env = {"RDZV_ENDPOINT": self.daemon.endpoint}

    def agent(self, *flags, run=torchrun, **env):
        return self.fork(run, *flags, "worker.py", str(self.folder), **self.env | env)

    def next_attempt(self, *agents):
        """Wait until each agent has a new worker in a world of them all."""
        pattern = rf"rank (\d) of {len(agents)} in (\S+), pid (\d+), restart (\d+)"
        found = [agent.wait_for(pattern, after=self.seen.get(agent, 0)) for agent in agents]
        self.seen.update({agent: match.end() for agent, match in zip(agents, found, strict=True)})
        return [Place(int(m[1]), m[2], int(m[3]), int(m[4])) for m in found]

    def by_rank(self, *agents):
        places = self.next_attempt(*agents)
        return sorted(zip(agents, places, strict=True), key=lambda pair: pair[1].rank)

    def finish(self, *agents):
        self.gate.touch()
        return "".join(agent.finish() for agent in agents)


class ElasticTest(BackendCase):
    def setUp(self):
        super().setUp()
        self.use_daemon()

    def test_either_node_may_be_killed_with_no_restart_to_spend(self):
        (self.folder / "fragile").touch()
        flags = "--nnodes=1:2", "--rdzv-id=train"
        survivor = self.agent(*flags)
        for victim in 0, 1:
            nodes = self.by_rank(survivor, self.agent(*flags))
            agent, place = nodes.pop(victim)
            kill(*relays_of(agent.popen.pid), agent.popen.pid, place.pid)
            survivor = nodes[0][0]
            self.assertEqual(self.next_attempt(survivor)[0].restarts, 0)
            self.assertIn(f"lost node {victim}", survivor.output)
        self.finish(survivor)
        self.assertEqual(self.daemon.job_names(), ["default", "train"])

    def test_a_spare_replaces_a_node_that_is_stopped_and_another_hears_of_the_end(self):
        flags = "--nnodes=1:2", "--rdzv-conf=torch_store=each-node"
        (first, place), (second, _) = self.by_rank(self.agent(*flags), self.agent(*flags))
        spares = []
        for count in 1, 2:
            spares.append(self.agent(*flags))
            self.wait_for_candidates(count)

        relays = relays_of(first.popen.pid)
        first.send(signal.SIGTERM)
        self.assertEqual([place.rank for place in self.next_attempt(second, spares[0])], [0, 1])
        self.assertIn("SignalException", first.finish(1))
        wait_until(lambda: not any(map(is_running, [*relays, place.pid])), "the node is empty")
        self.assertIn("the job has succeeded", self.finish(second, *spares))

    def wait_for_candidates(self, count):
        def candidates():
            return self.daemon.cli("job", "show", "default")["candidates"]

        wait_until(lambda: len(candidates()) == count, f"{count} nodes wait")

    def verdict(self):
        return str(self.daemon.cli("job", "show", "default")["verdict"])

    def test_a_node_that_dies_during_the_rendezvous_holds_up_no_other(self):
        for order in (0, 1), (1, 0):
            flags = "--nnodes=1:2", "--rdzv-conf=last_call_timeout=100"
            runs, agents = [torchrun, torchrun_that_dies_after_the_join], {}
            for index in order:
                agents[index] = self.agent(*flags, run=runs[index])
                if len(agents) == 1:
                    self.wait_for_candidates(1)
            self.next_attempt(agents[0])
            self.finish(agents[0])

    def test_a_port_that_died_with_the_relay_of_node_0_costs_no_other_node(self):
        # Node 0 must connect again without its relay, however slow the machine is.
        self.use_daemon("--resume-grace=30s")
        first = self.agent("--nnodes=1:2")
        self.wait_for_candidates(1)
        second = self.agent("--nnodes=1:2", run=torchrun_that_connects_late)
        second.wait_for("held")
        wait_until(lambda: "has not entered it" in self.verdict(), "node 0 waits for node 1")
        kill(*relays_of(first.popen.pid))
        (self.folder / "go").touch()
        self.next_attempt(second)
        self.assertIn("rdzv-relay (pid ", first.finish(1))
        self.assertNotIn("address translation", self.finish(second))

    def test_a_node_that_was_frozen_does_not_run_a_finished_job_again(self):
        impatient = "--rdzv-conf=keep_alive_interval=1,keep_alive_max_attempt=3"
        frozen, other = self.agent("--nnodes=1:2", impatient), self.agent("--nnodes=1:2")
        self.next_attempt(frozen, other)
        frozen.send(signal.SIGSTOP)
        self.next_attempt(other)
        self.finish(other)
        frozen.send(signal.SIGCONT)
        self.assertIn("the job has succeeded without it", frozen.finish(1))

    def test_ctrl_c_ends_the_wait_for_other_nodes(self):
        agent = self.agent("--nnodes=2")
        self.wait_for_candidates(1)
        agent.send(signal.SIGINT)
        self.assertIn("KeyboardInterrupt", agent.finish(1))
        self.wait_for_candidates(0)


class FixedTest(BackendCase):
    def test_the_agent_reports_the_stack_of_a_stopped_worker(self):
        def stacks():
            return str(self.daemon.cli("job", "show", "train", "--stacks")["stacks"])

        self.use_daemon()
        agent = self.agent("--rdzv-id=train")
        (place,) = self.next_attempt(agent)
        os.kill(place.pid, signal.SIGSTOP)
        wait_until(lambda: "worker.py" in stacks(), "the worker has a stack")
        os.kill(place.pid, signal.SIGCONT)
        self.finish(agent)

    def test_a_job_that_is_cancelled_counts_against_no_host(self):
        def outcome():
            return self.daemon.cli("job", "show", "train")["outcome"]

        self.use_daemon()
        agent = self.agent("--rdzv-id=train")
        self.next_attempt(agent)
        agent.popen.terminate()
        wait_until(lambda: outcome() == "stopped", "the agent has said why it left")
        self.assertEqual(self.daemon.cli("job", "log", "--by-host")["hosts"], [])

    def test_all_nodes_restart_together_and_fail_together(self):
        self.use_daemon()
        flags = "--nnodes=2", "--max-restarts=1", "--rdzv-id=train"
        (first, old), (second, _) = self.by_rank(self.agent(*flags), self.agent(*flags))
        (self.folder / "fail-1").touch()
        places = self.next_attempt(first, second)
        self.assertEqual([(place.rank, place.restarts) for place in places], [(0, 1), (1, 1)])
        self.assertNotIn(old.job, self.daemon.job_names())

        (self.folder / "fail-0").touch()
        self.assertIn("ChildFailedError", first.finish(1))
        self.assertRegex(second.finish(1), r"job has failed: rank 0 \(pid \d+\) exited with 7")
        outcome = self.daemon.cli("job", "show", "train")["last_outcome"]
        self.assertEqual(outcome["outcome"], "failed")
        events = self.daemon.cli("job", "log", "train")["events"]
        outcomes = [(event["outcome"], event["rank"]) for event in events if "outcome" in event]
        self.assertEqual(outcomes, [("restarted", 1), ("failed", 0)])
        self.assertEqual(sum(event["first_failure"] for event in events), 2)

    def test_a_lost_node_ends_a_job_that_has_no_restart_left(self):
        self.use_daemon()
        (first, place), (second, _) = self.by_rank(*(self.agent("--nnodes=2") for _ in range(2)))
        kill(first.popen.pid, place.pid)
        self.assertIn("the job has failed: lost node 0", second.finish(1))
        events = self.daemon.cli("job", "log")["events"]
        blamed = {event["event"] for event in events if event["host"]}
        self.assertLessEqual({"lost", "outcome"}, blamed)
        self.assertEqual(sum(event["first_failure"] for event in events), 1)

    def test_an_abort_of_the_job_stops_its_agents(self):
        self.use_daemon()
        agent = self.agent("--max-restarts=3", RDZV_JOB="train")
        (place,) = self.next_attempt(agent)
        self.daemon.cli("job", "abort", "train")
        self.assertIn("aborted", agent.finish(1))
        self.assertFalse(is_running(place.pid))

    def test_workers_are_numbered_as_under_c10d(self):
        self.use_daemon()
        agents = [
            self.fork(
                torchrun,
                *f"--nnodes=3 --nproc-per-node={count} --role={role} describe.py".split(),
                DESCRIBE_TO=self.folder,
                **self.env,
            )
            for role, count in [("a", 2), ("b", 1), ("a", 1)]
        ]
        self.finish(*agents)
        ranks = [json.loads((self.folder / f"{rank}.json").read_text()) for rank in range(4)]
        roles = collections.defaultdict(list)
        for env in (rank["variables"] for rank in ranks):
            roles[env["ROLE_NAME"]].append(f"{env['ROLE_RANK']}/{env['ROLE_WORLD_SIZE']}")
            self.assertEqual(env["WORLD_SIZE"], "4")
            self.assertTrue(env["RDZV_RELAY"].startswith("unix:"))
        self.assertEqual(roles, {"a": ["0/3", "1/3", "2/3"], "b": ["0/1"]})

    def test_bad_settings_and_absent_nodes_are_explained(self):
        self.use_daemon()
        for conf, part in [
            ("join_timout=1", "rdzv has no join_timout"),
            ("join_timeout=soon", "join_timeout is 'soon'"),
            ("torch_store=mine", "first-node or each-node"),
            ("join_timeout=0.5", "RendezvousTimeoutError"),
        ]:
            self.assertIn(part, self.agent("--nnodes=2", f"--rdzv-conf={conf}").finish(1))


class NoDaemonTest(BackendCase):
    def test_one_node_needs_nothing_and_store_cli_finds_it(self):
        agent = self.agent()
        (place,) = self.next_attempt(agent)
        self.assertIn(place.job, self.start("store-cli", "jobs").finish())
        self.finish(agent)

    def test_a_line_for_c10d_makes_an_agent_run_the_daemon_with_the_users_key(self):
        flags = "--nnodes=2", f"--rdzv-endpoint=localhost:{free_port()}", "--rdzv-id=run7"
        guest = self.agent(*flags, "--rdzv-conf=is_host=false")
        host = self.agent(*flags)
        self.next_attempt(guest, host)
        self.assertTrue((self.folder / "rdzv/key").exists())
        stranger = self.agent(*flags, XDG_CONFIG_HOME=self.folder / "other")
        self.assertIn("copy that file", stranger.finish(1))
        self.assertNotIn("rdzv", self.finish(guest, host))

        self.gate.unlink()
        host = self.agent(*flags)
        guest = self.agent(*flags, "--rdzv-conf=is_host=false")
        place, _ = self.next_attempt(host, guest)
        kill(host.popen.pid, place.pid)
        self.assertIn("the agent that ran it has gone", guest.finish(1))

    def test_the_endpoint_may_be_a_daemon_without_a_key(self):
        daemon = Daemon(self)
        flags = "--nnodes=2", f"--rdzv-endpoint={daemon.endpoint}", "--rdzv-id=run7"
        self.finish(self.agent(*flags), self.agent(*flags))
        self.assertIn("run7", daemon.job_names())

    def test_the_endpoint_may_be_a_list_of_daemons(self):
        daemon = Daemon(self)
        both = f"127.0.0.2:{daemon.endpoint.rpartition(':')[2]},{daemon.endpoint}"
        flags = "--nnodes=2", f"--rdzv-endpoint={both}", "--rdzv-id=run7"
        self.finish(self.agent(*flags), self.agent(*flags))
        self.assertIn("run7", daemon.job_names())


class HostsTest(BackendCase):
    def test_two_hosts_with_a_token_count_through_restarts_of_the_daemon(self):
        hosts = Hosts(self)
        job = hosts.create_job("train")
        # The hosts' names mean nothing, and nobody tells Gloo the interface.
        named = ["unshare", "--uts", "sh", "-c", 'hostname nameless; exec "$@"', "sh"]
        unset = ["env", "-u", "GLOO_SOCKET_IFNAME", "-u", "PET_LOCAL_ADDR"]
        program = [
            "--rdzv-backend=rdzv",
            "--nnodes=2",
            "count.py",
            self.gate,
            self.folder / "saved",
        ]
        agents = [
            self.start(*host, *named, *unset, "torchrun", *program, **job) for host in hosts.nodes
        ]
        for _ in range(3):
            agents[0].wait_for(r"(?s)made a group.*made a group", after=len(agents[0].output))
            hosts.kill_and_restart_daemon()
        output = self.finish(*agents)
        self.assertEqual(output.count("counted exactly"), 2, output)
        self.assertEqual(output.count("loaded [1, 2]"), 2, output)
        self.assertNotRegex(output, "rdzv(-relay)?:")
