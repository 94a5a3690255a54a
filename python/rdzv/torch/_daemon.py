# SPDX-License-Identifier: MIT
"""A daemon, reached through a relay of this process, and the child jobs that serve as stores."""

import contextlib
import logging
import time
from collections.abc import Iterator

from rdzv import Client, LimitExceeded, NotFound, Unreachable, _launcher
from rdzv.torch._relay import Relay

log = logging.getLogger("rdzv")

# A store ends by itself this soon after its last client, so nobody has to be the last to leave.
_STORE_TTL_MS = 5000
# Launchers that start together may be a moment ahead of the one that runs the daemon.
_QUIET_SECONDS = 3.0
# Twice the longest pause of a relay that reconnects.
_IDLE_SECONDS = 2.0


def wait_for_daemon(client: Client, timeout: float) -> None:
    try:
        _launcher.connect(client, min(timeout, _QUIET_SECONDS))
    except Unreachable as error:
        if timeout <= _QUIET_SECONDS:
            raise
        log.warning("rdzv: waiting for the daemon: %s; start it, or name another", error)
        _launcher.connect(client, timeout - _QUIET_SECONDS)


class Daemon:
    def __init__(self, endpoint: str, token_file: str | None = None) -> None:
        self.endpoint, self.token_file = endpoint, token_file
        self.relay = Relay(endpoint, token_file)

    def revive_relay(self) -> None:
        if not self.relay.is_running():
            self.relay.close()
            self.relay = Relay(self.endpoint, self.token_file)

    def client(self, job: str, timeout: float, peer_timeout: float | None = None) -> Client:
        return Client(
            self.endpoint,
            job=job,
            token_file=self.token_file,
            relay=self.relay.address,
            timeout=timeout,
            peer_timeout=peer_timeout,
        )

    def connect(self, job: str, timeout: float, peer_timeout: float | None = None) -> Client:
        """Wait for the daemon for up to `timeout`, which is also the client's default."""
        with contextlib.ExitStack() as on_failure:
            client = on_failure.enter_context(self.client(job, timeout, peer_timeout))
            wait_for_daemon(client, timeout)
            on_failure.pop_all()
        return client

    def admin(self, timeout: float) -> _launcher.Admin:
        """Requests may be days apart, and a kept session would not outlast a suspension."""
        return _launcher.Admin(self.endpoint, self.token_file, self.relay.address, timeout)

    @contextlib.contextmanager
    def new_store(self, job: str, timeout: float) -> Iterator[str]:
        """Make an empty job beside or below `job`. The block keeps it until PyTorch connects."""
        with self.admin(timeout) as admin:
            name = _create_child(admin, admin.show(job)["parent"] or job)
        with self.connect(name, timeout):
            yield name


def _create_child(admin: _launcher.Admin, parent: str) -> str:
    while True:
        try:
            answer = admin.create(parent, "child=yes", f"ttl={_STORE_TTL_MS}ms")
            return str(answer["env"]["RDZV_JOB"])
        except LimitExceeded:
            if not _reclaim_store(admin, parent):
                raise


def _idle_children(admin: _launcher.Admin, parent: str) -> list[str]:
    """Oldest first."""
    children = sorted(admin.show(parent)["children"], key=lambda child: -child["age_ms"])
    return [child["name"] for child in children if child["clients"] == 0]


def _reclaim_store(admin: _launcher.Admin, parent: str) -> bool:
    """Destroy the oldest store to which nobody is connected. False if there is none.

    The daemon keeps the sessions of a killed relay for an hour, and their store with them.
    """
    if not (idle := _idle_children(admin, parent)):
        return False
    # A live store has no client either when it is new, or when the daemon has just restarted.
    time.sleep(_IDLE_SECONDS)
    for name in idle:
        try:
            child = admin.show(name)
            if child["clients"] > 0 or child["ttl_ms"] != _STORE_TTL_MS:
                continue
            admin.destroy(name)
        except NotFound:
            pass  # It has ended meanwhile, which makes room too.
        return True
    return False
