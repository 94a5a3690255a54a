# SPDX-License-Identifier: MIT
"""Makes torchrun's agents take each decision together.

Left alone, an agent decides by its own workers. Those fail when another node dies, often before
the daemon has declared the loss, and with the default of no restarts that would end the job. The
agent also waits in the store for other agents, where it never learns that one has died.

A handler has no say in either. So it finds the agent that calls it, and replaces three of the
methods that PyTorch documents for extending SimpleElasticAgent, on that one object.
"""

import inspect
import signal
import socket
import time
from typing import Any

from torch.distributed.elastic.agent.server.api import (
    RunResult,
    SimpleElasticAgent,
    Worker,
    WorkerState,
)

from rdzv import Group, Unreachable
from rdzv._launcher import NO_CULPRIT, Culprit
from rdzv.torch._daemon import log
from rdzv.torch._nodes import JobEnded, Nodes

# Whoever takes a node away kills its processes in any order, so the agent's turn may be next.
_KILL_STATUSES = (-signal.SIGKILL, -signal.SIGTERM)
_KILL_PAUSE_SECONDS = 1.0


def find_calling_agent() -> SimpleElasticAgent | None:
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), SimpleElasticAgent):
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None


def _first_failed_rank(result: RunResult) -> int:
    return min(result.failures, key=lambda rank: result.failures[rank].timestamp, default=-1)


def _describe_failure(result: RunResult) -> str:
    if result.state not in (WorkerState.FAILED, WorkerState.UNHEALTHY):
        return ""
    if not result.failures:
        return f"the workers on {socket.gethostname()} are unhealthy"
    rank = _first_failed_rank(result)
    first = result.failures[rank]
    return f"rank {rank} (pid {first.pid}) exited with {first.exitcode} on {socket.gethostname()}"


class Agent:
    has_ended = False
    must_meet_again = False

    def __init__(self, agent: Any, nodes: Nodes, *, is_elastic: bool) -> None:
        self._nodes, self._is_elastic = nodes, is_elastic
        self._spec = agent.get_worker_group().spec
        self._restarts_left: int = self._spec.max_restarts
        self.workers: list[Worker] = []
        self._hosts: list[str] = []
        self._node = 0

        monitor = agent._monitor_workers
        agent._monitor_workers = lambda workers: self._review(monitor(workers))
        agent._assign_worker_ranks = lambda *_, **__: self.workers
        agent._exit_barrier = lambda: None

    def number_workers(self, group: Group) -> None:
        """Node by node, in the world and in each role."""
        role, count = self._spec.role, self._spec.local_world_size
        everyone = self._nodes.exchange([role, count, socket.gethostname()])
        counts = [theirs for _, theirs, _ in everyone]
        in_role = [theirs if their_role == role else 0 for their_role, theirs, _ in everyone]
        self.workers = [
            Worker(
                local_rank=index,
                global_rank=sum(counts[: group.rank]) + index,
                role_rank=sum(in_role[: group.rank]) + index,
                world_size=sum(counts),
                role_world_size=sum(in_role),
            )
            for index in range(count)
        ]
        self._hosts, self._node = [host for *_, host in everyone], group.rank
        self.must_meet_again = False

    def _review(self, result: RunResult) -> RunResult:
        """Turn the state of this node's workers into that of the job."""
        if result.state == WorkerState.HEALTHY and not self._nodes.have_changed():
            return result
        try:
            if result.state == WorkerState.SUCCEEDED and self._nodes.finish_together():
                self._end("")
                return result
            return self._agree(result)
        except Unreachable as error:
            if result.state != WorkerState.SUCCEEDED:
                raise
            log.warning("rdzv: this node's workers have succeeded, but it has %s", error)
            return result

    def _agree(self, result: RunResult) -> RunResult:
        if self._is_elastic and any(f.exitcode in _KILL_STATUSES for f in result.failures.values()):
            time.sleep(_KILL_PAUSE_SECONDS)
        mine = {
            "node": self._node,
            "succeeded": result.state == WorkerState.SUCCEEDED,
            "failure": _describe_failure(result),
            "failed_rank": _first_failed_rank(result),
            "failed_at": min((each.timestamp for each in result.failures.values()), default=0),
            "restarts_left": self._restarts_left,
        }
        survivors = self._nodes.poll_survivors(mine)
        if loss := self._describe_loss(survivors):
            # Workers fail when their peers on another node go, so a loss excuses any failure.
            culprit = Culprit(self._hosts[self._lost(survivors)[0]]) if survivors else NO_CULPRIT
            if self._is_elastic:
                return self._resize(loss, culprit)
            return self._fail(result, loss, culprit, survivors or [mine])

        assert survivors
        if all(node["succeeded"] for node in survivors):
            self._end("")
            return result
        failed = sorted((n for n in survivors if n["failure"]), key=lambda n: n["failed_at"])
        if failed:
            reason = "; ".join(node["failure"] for node in failed[:3])
            culprit = Culprit(self._hosts[failed[0]["node"]], failed[0]["failed_rank"])
            return self._fail(result, reason, culprit, survivors)
        return self._resize("another node has come", NO_CULPRIT)

    def _lost(self, survivors: list[Any]) -> list[int]:
        return sorted(set(range(len(self._hosts))) - {node["node"] for node in survivors})

    def _describe_loss(self, survivors: list[Any] | None) -> str:
        if survivors is None:
            return "the daemon has given up on this node, or has lost its state"
        return ", ".join(
            f"lost node {node} ({self._hosts[node]})" for node in self._lost(survivors)
        )

    def _announce(self, outcome: str, reason: str, culprit: Culprit) -> None:
        log.warning("rdzv: %s; restarting the workers", reason)
        if self._nodes.group:
            self._nodes.report(outcome, reason, culprit)

    def _resize(self, reason: str, culprit: Culprit) -> RunResult:
        """An agent spends no restart when its workers are healthy and nodes are waiting."""
        self._announce("resized", reason, culprit)
        self.must_meet_again = True
        return RunResult(WorkerState.HEALTHY)

    def _fail(
        self, result: RunResult, reason: str, culprit: Culprit, survivors: list[Any]
    ) -> RunResult:
        if all(node["restarts_left"] > 0 for node in survivors):
            self._announce("restarted", reason, culprit)
            self._restarts_left -= 1
            return RunResult(WorkerState.FAILED, failures=result.failures)
        self._end(reason, culprit)
        if not result.failures or self._restarts_left > 0:
            raise JobEnded(reason)
        # torchrun prints its own workers' failures, which may be mere effects of this one.
        log.error("rdzv: the job has failed: %s", reason)
        return result

    def _end(self, failure: str, culprit: Culprit = NO_CULPRIT) -> None:
        self.has_ended = True
        if self._nodes.group:
            self._nodes.end(failure, culprit)
