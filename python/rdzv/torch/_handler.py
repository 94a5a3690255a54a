# SPDX-License-Identifier: MIT
"""torchrun --rdzv-backend rdzv."""

import atexit
import contextlib
import time
from collections.abc import Iterator

from torch.distributed.elastic.rendezvous import (
    RendezvousConnectionError,
    RendezvousError,
    RendezvousHandler,
    RendezvousInfo,
    RendezvousParameters,
    RendezvousStoreInfo,
    RendezvousTimeoutError,
)

from rdzv import Error, Timeout, Unreachable
from rdzv.torch._agent import Agent, find_calling_agent
from rdzv.torch._attempt import Attempt, start_attempt
from rdzv.torch._daemon import Daemon, log
from rdzv.torch._environment import Exports
from rdzv.torch._location import Location, locate_daemon
from rdzv.torch._nodes import CHANGES, TIDY_SECONDS, JobEnded, Nodes
from rdzv.torch._observer import Observer
from rdzv.torch._settings import read_settings

_LINGER_POLL_SECONDS = 0.02


@contextlib.contextmanager
def _as_rendezvous_errors() -> Iterator[None]:
    try:
        yield
    except Timeout as error:
        raise RendezvousTimeoutError(f"rdzv: {error}") from error
    except Unreachable as error:
        raise RendezvousConnectionError(f"rdzv: {error}") from error
    except Error as error:
        raise RendezvousError(f"rdzv: {error}") from error


class Handler(RendezvousHandler):
    _location: Location
    _daemon: Daemon
    _nodes: Nodes | None = None
    _agent: Agent | None = None
    _attempt: Attempt | None = None
    _observer: Observer | None = None
    _has_ended = False

    def __init__(self, parameters: RendezvousParameters) -> None:
        self._settings = read_settings(parameters)
        self._exports = Exports()
        self._resources = contextlib.ExitStack()

    def get_backend(self) -> str:
        return "rdzv"

    def get_run_id(self) -> str:
        return self._settings.run_id

    @property
    def use_agent_store(self) -> bool:
        return True

    def _open(self) -> Nodes:
        # PyTorch 2.14 does not call shutdown() after a signal.
        atexit.register(self.shutdown)
        self._resources.callback(atexit.unregister, self.shutdown)
        self._resources.callback(self._exports.undo)

        self._location = locate_daemon(self._settings)
        if self._location.server:
            self._resources.callback(self._location.server.close)
        self._daemon = Daemon(self._location.endpoint, self._location.user_key)
        self._resources.callback(lambda: self._daemon.relay.close())
        nodes = Nodes(self._settings, self._location, self._daemon)
        self._resources.callback(self._leave, nodes)
        if agent := find_calling_agent():
            self._agent = Agent(agent, nodes, is_elastic=self._settings.is_elastic)
        return nodes

    def _destroy_store(self, attempt: Attempt) -> None:
        """Its ttl would end it too, but not while a lost node's sessions last."""
        with contextlib.suppress(Error), self._daemon.admin(TIDY_SECONDS) as admin:
            admin.destroy(attempt.job)

    def _leave_store(self) -> None:
        if self._observer:
            self._observer.close()
        with contextlib.suppress(Error):
            self._daemon.relay.close_port()

    def _try_to_start(self, nodes: Nodes) -> Attempt | None:
        """None if the nodes have changed meanwhile."""
        self._leave_store()
        self._daemon.revive_relay()
        group = nodes.meet()
        # Every node of the last attempt has now stopped its workers, or is lost.
        if self._attempt and group.rank == 0:
            self._destroy_store(self._attempt)
        self._attempt = None
        try:
            attempt = start_attempt(self._settings, self._daemon, nodes, group)
            if self._agent:
                self._agent.number_workers(group)
        except CHANGES:
            nodes.require_daemon()
            return None
        except Error as error:
            # An elastic job goes on without this node. Any other would wait for it in vain.
            if not self._settings.is_elastic:
                nodes.end(f"node {group.rank}: {error}")
            raise
        return attempt

    def _export(self, attempt: Attempt) -> None:
        """The workers inherit the agent's variables."""
        self._exports.set("RDZV_ENDPOINT", self._location.endpoint)
        self._exports.set("RDZV_RELAY", self._daemon.relay.address)
        self._exports.set("RDZV_JOB", attempt.job)
        self._exports.set("RDZV_ATTEMPT", attempt.job)
        if self._location.user_key:
            self._exports.set("RDZV_TOKEN_FILE", self._location.user_key)
        # Otherwise, for an asynchronous checkpoint, rank 0 serves a store and names MASTER_ADDR.
        if self._settings.torch_store == "each-node":
            self._exports.set("DCP_USE_PREFIX_STORE", 1)
        self._exports.set_gloo_interface(attempt.first_node)

    def next_rendezvous(self) -> RendezvousInfo:
        self._exports.undo()
        try:
            with _as_rendezvous_errors():
                nodes = self._nodes = self._nodes or self._open()
                while not (attempt := self._try_to_start(nodes)):
                    pass
                nodes.limit_outage(workers_run=True)
        except JobEnded as end:
            self._has_ended = True
            if end.failure or not self._agent:
                raise
            # torchrun would turn RendezvousGracefulExitError into an AttributeError.
            log.warning("rdzv: %s", end)
            raise SystemExit(0) from None
        self._attempt, self._observer = attempt, Observer(self._daemon, attempt.job)
        self._export(attempt)
        address = RendezvousStoreInfo(attempt.host, attempt.port)
        return RendezvousInfo(attempt.store, attempt.group.rank, attempt.group.size, address)

    def num_nodes_waiting(self) -> int:
        """To an agent, any number above 0 means that it must meet the others again."""
        if self._agent:
            # The agent asks only while its workers run, and no earlier call knows their pids.
            if self._observer:
                self._observer.ensure_started(self._agent.workers)
            return int(self._agent.must_meet_again)
        with _as_rendezvous_errors():
            return int(bool(self._nodes and self._nodes.group and self._nodes.have_changed()))

    def is_closed(self) -> bool:
        return self._has_ended or bool(self._agent and self._agent.has_ended)

    def set_closed(self) -> None:
        self._has_ended = True
        if self._nodes and self._nodes.group:
            self._nodes.end("")

    def _wait_for_other_clients(self) -> None:
        """The daemon ends with this agent, and the others have yet to hear how the job ended."""
        deadline = time.monotonic() + TIDY_SECONDS
        with contextlib.suppress(Error), self._daemon.admin(TIDY_SECONDS) as admin:
            while admin.show(self._location.job)["clients"] and time.monotonic() < deadline:
                time.sleep(_LINGER_POLL_SECONDS)

    def _leave(self, nodes: Nodes) -> None:
        nodes.stop()
        self._leave_store()
        if self.is_closed() and self._location.server:
            self._wait_for_other_clients()
        elif self.is_closed() and self._attempt and self._attempt.group.rank == 0:
            self._destroy_store(self._attempt)

    def shutdown(self) -> bool:
        """This node leaves. That does not end the job, since a signal also leads here."""
        self._resources.close()
        self._nodes = self._attempt = None
        return True
