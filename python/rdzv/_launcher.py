# SPDX-License-Identifier: MIT
"""What a launcher needs of the C client beyond the public API. client/*.h have the contracts."""

import json
import os
import secrets
import socket
from dataclasses import dataclass
from typing import Any, NamedTuple

from rdzv import _native
from rdzv._arguments import Seconds, to_milliseconds, to_reason
from rdzv._client import Client
from rdzv._group import Group
from rdzv._resource import Resource

# In the order of the protocol's numbers.
_OUTCOMES = ["succeeded", "failed", "stopped", "restarted", "resized"]


class Culprit(NamedTuple):
    """Where an attempt failed first."""

    host: str
    rank: int = -1


NO_CULPRIT = Culprit("")


@dataclass(frozen=True)
class Launch:
    rank: int
    size: int
    tag: str


def find_launch() -> Launch | None:
    """This process's place by its innermost launcher, or None if it has no launcher's variables."""
    found = _native.launcher_find()
    return found and Launch(found[0], found[1], os.fsdecode(found[2]))


def has_job_token(endpoint: str) -> bool:
    return _native.launcher_has_job_token(endpoint)


def user_key() -> str:
    """The path of the key for daemons that launchers run. It is made on first use."""
    return _native.launcher_user_key(secrets.token_hex(8))


def connect(client: Client, timeout: Seconds) -> None:
    _native.launcher_connect(client._handle, to_milliseconds(timeout))


def limit_outage(client: Client, seconds: float, *, refusal_is_final: bool) -> None:
    """After a longer outage, the client's calls raise Cancelled, and gave_up() is true."""
    _native.launcher_limit_outage(client._handle, to_milliseconds(seconds), refusal_is_final)


def gave_up(client: Client) -> bool:
    return _native.launcher_gave_up(client._handle)


@dataclass(frozen=True)
class Elastic:
    name: str
    attempt: str
    terms: str
    min: int
    max: int
    last_call: float
    timeout: float


def join_elastic(
    client: Client, elastic: Elastic, previous: Group | None, *, may_be_spare: bool
) -> Group | bytes:
    """The next generation, or the result of a job that has ended. It closes `previous`.

    Without `may_be_spare`, a full group raises TooLong.
    """
    handle, result = _native.launcher_join_elastic(
        client._handle,
        previous._handle if previous else None,
        *map(os.fsencode, (elastic.name, elastic.attempt, elastic.terms)),
        elastic.min,
        elastic.max,
        to_milliseconds(elastic.last_call),
        to_milliseconds(elastic.timeout),
        may_be_spare,
    )
    return Group(handle) if handle else result or b""


def end_elastic(group: Group, result: bytes) -> None:
    _native.launcher_end_elastic(group._handle, result)


def resign(group: Group, reason: str) -> None:
    """Close the group, whose other ranks see a loss. It hardly waits for the daemon."""
    group._close(to_reason(reason))


class Admin(Resource):
    """A client that enters no job. Its answers are the JSON of docs/protocol.md."""

    def __init__(self, endpoint: str, token_file: str | None, relay: str, timeout: float) -> None:
        self._handle = _native.launcher_admin_new(
            endpoint, token_file, relay, to_milliseconds(timeout)
        )

    def create(self, job: str, *options: str) -> Any:
        encoded = tuple(option.encode() for option in options)
        return json.loads(_native.launcher_job_create(self._handle, job.encode(), encoded))

    def show(self, job: str) -> Any:
        return json.loads(_native.launcher_job_show(self._handle, job.encode()))

    def destroy(self, job: str) -> None:
        _native.launcher_job_destroy(self._handle, job.encode())

    def report(self, job: str, outcome: str, message: str, culprit: Culprit) -> None:
        number, exit_status = _OUTCOMES.index(outcome), int(outcome == "failed")
        _native.launcher_job_outcome(
            self._handle,
            job.encode(),
            number,
            exit_status,
            to_reason(message),
            to_reason(culprit.host),
            culprit.rank,
        )


def source(client: Client) -> str | None:
    """This end of the connection to the daemon, or None if no other host has that address."""
    return _native.launcher_source(client._handle)


def route_towards(host: str) -> str | None:
    return _native.launcher_route_towards(host)


def resolve_beyond_loopback(host: str) -> str | None:
    return _native.launcher_resolve_beyond_loopback(host)


def gloo_interface(towards: str) -> str:
    """The interface that leads to that host, if Gloo would not find it from this host's name."""
    return _native.launcher_gloo_interface(socket.gethostname(), towards)
