# SPDX-License-Identifier: MIT
"""The elastic group of torchrun's agents: how they meet, agree and leave."""

import contextlib
import json
import math
import os
import re
import secrets
import threading
import time
from typing import Any

from torch.distributed.elastic.rendezvous import RendezvousClosedError

from rdzv import (
    Aborted,
    Cancelled,
    Client,
    Denied,
    Error,
    Expired,
    Group,
    InvalidArgument,
    NotFound,
    PeerLost,
    TooLong,
    Unreachable,
    _launcher,
)
from rdzv.torch._daemon import Daemon, log
from rdzv.torch._location import Location
from rdzv.torch._settings import Settings

# What a round raises when a node has come or gone, this one included.
CHANGES = (PeerLost, Cancelled, Aborted, Expired)

# An absent daemon must not hold up an agent that is only tidying up.
TIDY_SECONDS = 5.0
_SERVED_OUTAGE_SECONDS = 60.0
_REMINDER_SECONDS = 10.0
_RESULT_CHARACTERS = 2000


class JobEnded(RendezvousClosedError):
    def __init__(self, failure: str) -> None:
        super().__init__(f"the job has failed: {failure}" if failure else "the job has succeeded")
        self.failure = failure


def _choose_tag(settings: Settings) -> str:
    """An srun's or mpirun's tag keeps apart launches without an ID, if it started all nodes."""
    if settings.max_nodes == 1:
        return secrets.token_hex(8)
    if not settings.has_run_id and not settings.is_elastic:
        with contextlib.suppress(InvalidArgument):
            launch = _launcher.find_launch()
            if launch and launch.size >= settings.max_nodes:
                return launch.tag
    return os.environ.get("RDZV_ATTEMPT", "")


class Nodes:
    """The rounds have no deadline of their own: a node that does not come is lost in the end."""

    client: Client
    group: Group | None = None

    def __init__(self, settings: Settings, location: Location, daemon: Daemon) -> None:
        self._settings, self._location, self._daemon = settings, location, daemon
        self._met_at: float | None = None
        self._elastic = _launcher.Elastic(
            name=f"torchrun:{settings.run_id}",
            attempt=_choose_tag(settings),
            terms=f"torch_store={settings.torch_store}",
            min=settings.min_nodes,
            max=settings.max_nodes,
            last_call=settings.last_call,
            timeout=settings.join_timeout,
        )
        # Launches with different IDs may share a job, and so its last outcome. The daemon's report
        # escapes other characters.
        self._label = re.sub(r"[^\w.-]", "_", settings.run_id[:100], flags=re.ASCII) + ":"
        self._connect()

    def _connect(self) -> None:
        location, timeout = self._location, self._settings.join_timeout
        try:
            try:
                self.client = self._daemon.connect(
                    location.job, timeout, self._settings.peer_timeout
                )
            except NotFound:
                if not (location.may_create_job or location.is_served) or self._met_at is not None:
                    raise
                with self._daemon.admin(timeout) as admin:
                    admin.create(location.job)
                self.client = self._daemon.connect(
                    location.job, timeout, self._settings.peer_timeout
                )
        except Denied as error:
            if not location.user_key:
                raise
            raise Denied(
                f"{error}; this node's key is {location.user_key}: copy that file from the node that "
                "runs the daemon, or give all nodes one RDZV_TOKEN_FILE"
            ) from None

    def limit_outage(self, *, workers_run: bool) -> None:
        """Workers run on through an outage of a shared daemon, however long it is."""
        if self._location.is_served:
            seconds = self._settings.peer_timeout or _SERVED_OUTAGE_SECONDS
        else:
            seconds = math.inf if workers_run else self._settings.join_timeout
        _launcher.limit_outage(self.client, seconds, refusal_is_final=self._location.is_served)

    def require_daemon(self) -> None:
        if not _launcher.gave_up(self.client):
            return
        cause = (
            "the agent that ran it has gone" if self._location.is_served else "it does not answer"
        )
        raise Unreachable(f"lost the daemon at {self._location.endpoint}: {cause}") from None

    def _join(self) -> Group | bytes:
        self.limit_outage(workers_run=False)
        previous, self.group = self.group, None
        reminder = threading.Timer(_REMINDER_SECONDS, self._remind)
        reminder.daemon = True
        reminder.start()
        try:
            return _launcher.join_elastic(self.client, self._elastic, previous, may_be_spare=False)
        except TooLong:
            log.warning("rdzv: the job has all its nodes, so this one waits as a spare")
        finally:
            reminder.cancel()
        return _launcher.join_elastic(self.client, self._elastic, None, may_be_spare=True)

    def _remind(self) -> None:
        log.warning(
            "rdzv: waiting for the other nodes at %s; they need the job %s and --rdzv-id %s",
            self._location.endpoint,
            self._location.job,
            self._settings.run_id,
        )

    def _require_job_not_ended(self) -> None:
        """A node that was lost would otherwise start anew a job that the others have ended."""
        if self._met_at is None:
            return
        with self._daemon.admin(self._settings.join_timeout) as admin:
            last = admin.show(self._location.job)["last_outcome"]
        is_recent = last and last["age_ms"] / 1000 < time.monotonic() - self._met_at
        is_ours = is_recent and last["message"].startswith(self._label)
        if is_ours and last["outcome"] in ("succeeded", "failed"):
            raise PeerLost(f"this node was lost, and the job has {last['outcome']} without it")

    def _come_back(self) -> None:
        """Start again as a newcomer, since the daemon has given up on this node."""
        self.leave("it has to join again")
        self._connect()
        self._require_job_not_ended()

    def meet(self) -> Group:
        """Wait for a place in the next generation, or raise JobEnded."""
        if self.client.closed:
            self._come_back()
        while True:
            try:
                place = self._join()
                break
            except (PeerLost, Expired):
                self._come_back()
            except Cancelled:
                self.require_daemon()
                raise
        if isinstance(place, bytes):
            raise JobEnded(place.decode(errors="replace"))
        self.group, self._met_at = place, time.monotonic()
        return place

    def have_changed(self) -> bool:
        """Whether the agents must meet again. It never blocks."""
        self.require_daemon()
        try:
            self._joined().raise_for_status()
        except Error:
            return True
        return False

    def _joined(self) -> Group:
        if self.group is None:
            raise InvalidArgument("this node is in no rendezvous")
        return self.group

    def exchange(self, mine: Any) -> list[Any]:
        """An all-gather of JSON."""
        everyone = self._joined().all_gather(json.dumps(mine), timeout=math.inf)
        return [json.loads(theirs) for theirs in everyone]

    def finish_together(self) -> bool:
        """Wait for the other nodes' workers to succeed too. False if anything else happens."""
        self.limit_outage(workers_run=False)
        try:
            self._joined().barrier(timeout=math.inf)
        except CHANGES:
            self.require_daemon()
            return False
        return True

    def poll_survivors(self, mine: Any) -> list[Any] | None:
        """Make every node call this, and collect what they say. None if this node was lost."""
        self.limit_outage(workers_run=False)
        while True:
            old = self._joined()
            try:
                self.group = old.shrink(timeout=math.inf)
            except (PeerLost, Expired):
                self.leave("it was lost")
                return None
            except Cancelled:
                self.require_daemon()
                raise
            with contextlib.suppress(*CHANGES):
                old.close()
                return self.exchange(mine)

    def report(self, outcome: str, message: str, culprit: _launcher.Culprit) -> None:
        """Tell the daemon, for its log, its history, its metrics and `job show`."""
        if self._joined().rank == 0:
            self._send_outcome(outcome, message or outcome, culprit)

    def _send_outcome(self, outcome: str, message: str, culprit: _launcher.Culprit) -> None:
        with contextlib.suppress(Error), self._daemon.admin(TIDY_SECONDS) as admin:
            admin.report(self._location.job, outcome, f"{self._label} {message}", culprit)

    def stop(self) -> None:
        """A job that is cancelled loses its nodes too. The outcome says that no host failed."""
        is_node_0 = self.group is not None and self.group.rank == 0
        self.leave("its torchrun has stopped")
        if is_node_0:
            self._send_outcome("stopped", "torchrun has stopped", _launcher.NO_CULPRIT)

    def end(self, failure: str, culprit: _launcher.Culprit = _launcher.NO_CULPRIT) -> None:
        """Tell the spares. Every node does, since any of them may die at this moment."""
        self.report("failed" if failure else "succeeded", failure, culprit)
        _launcher.limit_outage(self.client, TIDY_SECONDS, refusal_is_final=self._location.is_served)
        with contextlib.suppress(Error):
            result = failure[:_RESULT_CHARACTERS].encode(errors="backslashreplace")
            _launcher.end_elastic(self._joined(), result)
            self._joined().close()
        self.leave("its job has ended")

    def leave(self, reason: str) -> None:
        """The others see a loss at once, unless the job has ended."""
        if self.group:
            _launcher.resign(self.group, reason)
        self.group = None
        self.client.close()
