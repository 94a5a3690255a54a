# SPDX-License-Identifier: MIT
"""Where torchrun's agents meet: at a daemon that runs already, or at one that an agent runs."""

import contextlib
import errno
import os
import re
import secrets
import socket
import time
from dataclasses import dataclass

from torch.distributed.elastic.rendezvous.utils import parse_rendezvous_endpoint

from rdzv import Client, Denied, Server, SystemCallError, Unreachable, _launcher
from rdzv.torch._daemon import log, wait_for_daemon
from rdzv.torch._relay import join_address
from rdzv.torch._settings import Settings

_C10D_PORT = 29400
_RESOLVE_RETRY_SECONDS = 0.5
_JOB_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,100}")


@dataclass(frozen=True)
class Location:
    endpoint: str
    job: str
    may_create_job: bool = True
    user_key: str | None = None
    """The key's file, if the variables gave no credential and the daemon needs one."""
    server: Server | None = None
    """The daemon, if it runs in this agent."""

    @property
    def is_served(self) -> bool:
        """Whether the daemon is known to end with an agent, and so never to come back."""
        return bool(self.server or self.user_key)


def _named_job(endpoint: str) -> str:
    with Client(endpoint) as settings:
        return settings.job


def _shared(settings: Settings, endpoint: str) -> Location:
    """Unless a variable or a token names the job, it is --rdzv-id."""
    is_named = os.environ.get("RDZV_JOB") or _launcher.has_job_token(endpoint)
    if is_named or not (settings.has_run_id and _JOB_NAME.fullmatch(settings.run_id)):
        return Location(endpoint, _named_job(endpoint), may_create_job=False)
    return Location(endpoint, settings.run_id)


def _start_server(listen: list[str], key_file: str | None) -> Server:
    # The second address is where store-cli looks for this user's launches.
    return Server(
        [*listen, f"unix:@rdzv-run-{secrets.token_hex(8)}"],
        key_file=key_file,
        own_user_only=True,
        insecure=os.environ.get("RDZV_INSECURE") == "1",
    )


def _can_bind(host: str) -> bool:
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as probe:
            probe.bind(address)
    except OSError:
        return False
    return True


def _resolve(host: str, timeout: float) -> list[str]:
    """A new pod's name may not resolve yet."""
    deadline, has_warned = time.monotonic() + timeout, False
    while True:
        try:
            return [str(found[4][0]) for found in socket.getaddrinfo(host, None)]
        except socket.gaierror as error:
            if time.monotonic() >= deadline:
                raise Unreachable(f"--rdzv-endpoint: {host} has no address: {error}") from None
            if not has_warned:
                log.warning("rdzv: waiting for the name %s: %s", host, error)
            has_warned = True
            time.sleep(_RESOLVE_RETRY_SECONDS)


def _is_loopback(address: str) -> bool:
    return address == "::1" or re.fullmatch(r"127[.\d]+", address) is not None


def _listeners(settings: Settings, host: str, port: int) -> list[str]:
    """Where this agent should run the daemon; nowhere if that is another node's task."""
    if settings.is_host is False:
        return []
    addresses = _resolve(host, settings.join_timeout)
    is_ours = any(map(_can_bind, addresses))
    if not is_ours and not settings.is_host:
        return []
    # A name that means loopback here may mean another address elsewhere, as on Debian.
    if is_ours and (settings.max_nodes == 1 or not any(map(_is_loopback, addresses))):
        return [join_address(host, port)]
    return [join_address(any_host, port) for any_host in ("0.0.0.0", "::") if _can_bind(any_host)]


def _try_to_serve(listen: list[str], key_file: str) -> Server | None:
    """Of agents that share a machine, the first serves, unless an rdzvd has the port."""
    try:
        return _start_server(listen, key_file)
    except SystemCallError as error:
        if os.strerror(errno.EADDRINUSE) not in str(error):
            raise
        return None


def _admits_without_key(endpoint: str, timeout: float) -> bool:
    """Only for loopback, where the client checks which user the daemon is."""
    with contextlib.suppress(Denied), Client(endpoint, job="default") as client:
        wait_for_daemon(client, timeout)
        return True
    return False


def _at_address(settings: Settings, host: str, port: int) -> Location:
    endpoint, given_key = join_address(host, port), os.environ.get("RDZV_TOKEN_FILE")
    user_key = None if given_key else _launcher.user_key()
    listen = _listeners(settings, host, port)
    server = _try_to_serve(listen, given_key or user_key or "") if listen else None

    if server and settings.is_elastic:
        log.warning(
            "rdzv: this node runs the daemon, so the job ends if it is lost. To outlive any node, "
            "run rdzvd on a host that stays, and set RDZV_ENDPOINT"
        )
    is_local = host == "localhost" or _is_loopback(host)
    if (
        not server
        and user_key
        and is_local
        and _admits_without_key(endpoint, settings.join_timeout)
    ):
        user_key = None
    shared = _shared(settings, endpoint)
    return Location(endpoint, shared.job, shared.may_create_job or bool(server), user_key, server)


def locate_daemon(settings: Settings) -> Location:
    if endpoint := os.environ.get("RDZV_ENDPOINT"):
        return _shared(settings, endpoint)
    # No agent runs a daemon that has a standby.
    if settings.endpoint.startswith("unix:") or "," in settings.endpoint:
        return _shared(settings, settings.endpoint)

    host, port = parse_rendezvous_endpoint(settings.endpoint, default_port=_C10D_PORT)
    if settings.max_nodes == 1 and (not settings.endpoint or port == 0):
        server = _start_server([], None)
        return Location(server.endpoint, _named_job(server.endpoint), server=server)
    # Such a credential is for a daemon that runs already, and that may be restarting just now.
    if os.environ.get("RDZV_TOKEN") or _launcher.has_job_token(join_address(host, port)):
        return _shared(settings, settings.endpoint or join_address(host, port))
    return _at_address(settings, host, port)
