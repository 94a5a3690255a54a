# SPDX-License-Identifier: MIT
"""init_process_group(init_method="rdzv://").

The ranks join a group, rank 0 makes an empty child job, and each rank connects a plain TCPStore to
it through a relay of its own. They then leave the group, so only the relays' sessions remain, and
those outlast a suspension, a restart of the daemon and any other rank.
"""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

from torch.distributed import (  # type: ignore[attr-defined]
    DistNetworkError,
    DistStoreError,
    HashStore,
    Store,
    TCPStore,
)
from torch.distributed.constants import default_pg_timeout

from rdzv import Client, Error, Group, InvalidArgument, PeerLost, Unreachable, _launcher
from rdzv.torch import _watcher
from rdzv.torch._daemon import Daemon, log
from rdzv.torch._environment import LOOPBACK, Exports, choose_master

_exports = Exports()


@dataclass(frozen=True)
class _Request:
    endpoint: str | None
    job: str | None
    rank: int | None
    size: int


def _to_number(name: str, text: str | None) -> int | None:
    """PyTorch writes -1 for a number that it was not given."""
    try:
        return None if not text or int(text) == -1 else int(text)
    except ValueError:
        raise InvalidArgument(f"{name} is {text!r}, which is not a number") from None


def _find_place(rank: int | None, size: int | None) -> tuple[int | None, int]:
    """Fill in what the caller has left out. A rank of None is the daemon's to choose."""
    if rank is not None and size is not None:
        return rank, size
    if launch := _launcher.find_launch():
        if size in (None, launch.size):
            return launch.rank if rank is None else rank, launch.size
    elif size is None:
        size = _to_number("WORLD_SIZE", os.environ.get("WORLD_SIZE"))
    if size is None and rank:
        raise InvalidArgument(f"rank={rank} needs a world_size as well")
    return rank, 1 if size is None else size


def _parse(url: str) -> _Request:
    parts = urlsplit(url)
    query = dict(parse_qsl(parts.query, keep_blank_values=True))
    rank, size = (_to_number(name, query.pop(name, None)) for name in ("rank", "world_size"))
    if query:
        raise InvalidArgument(f"it takes rank and world_size, but not {', '.join(query)}")
    rank, size = _find_place(rank, size)
    if not 0 <= (rank or 0) < size:
        raise InvalidArgument(f"there is no rank {rank or 0} in a world of {size}")
    endpoint = parts.netloc or os.environ.get("RDZV_ENDPOINT")
    return _Request(endpoint, parts.path.strip("/") or None, rank, size)


def _export(local_rank: int, local_size: int, master: str) -> None:
    """Not MASTER_PORT, nor RANK and WORLD_SIZE, which would change who the next join meets."""
    _exports.undo()
    _exports.set_default("LOCAL_RANK", local_rank)
    _exports.set_default("LOCAL_WORLD_SIZE", local_size)
    _exports.set_default("MASTER_ADDR", master)
    _exports.set_gloo_interface(master)


def _open_store(daemon: Daemon, job: str, group: Group, timeout: timedelta) -> tuple[Store, str]:
    """Returns the store, and the name of the job that holds it."""
    seconds = timeout.total_seconds()
    with contextlib.ExitStack() as stack:
        name = stack.enter_context(daemon.new_store(job, seconds)) if group.rank == 0 else ""
        name = group.broadcast(name).decode()
        port = daemon.relay.open_port(name, LOOPBACK)
        store = TCPStore(LOOPBACK, port, is_master=False, timeout=timeout)
    # No rank may finish, and so let the store end, before the last has connected.
    group.barrier()
    return store, name


def _join(client: Client, request: _Request, deadline: float) -> tuple[Group, str]:
    """Returns the group, and rank 0's address. The client's end closes the group."""
    while True:
        left = max(deadline - time.monotonic(), 0)
        try:
            group = client.join("torch", rank=request.rank, size=request.size, timeout=left)
            return group, choose_master(client, group, left)
        except PeerLost as error:
            # Without a tag, a rerun may meet a crashed run's rank that has not been lost yet.
            if error.attempt or left == 0:
                raise
            log.warning("rdzv: %s; waiting for another process to take its place", error)


def _meet(request: _Request, timeout: timedelta) -> tuple[Store, int]:
    seconds = timeout.total_seconds()
    deadline = time.monotonic() + seconds
    with Client(request.endpoint, job=request.job) as settings:
        endpoint, job = settings.endpoint, settings.job

    daemon = Daemon(endpoint)
    try:
        with daemon.connect(job, seconds) as client:
            group, master = _join(client, request, deadline)
            store, name = _open_store(daemon, job, group, timeout)
    except BaseException:
        daemon.relay.kill()  # The program has written nothing yet.
        raise
    daemon.relay.detach()
    _watcher.report_next_group_to(_watcher.Destination(name, endpoint, job, daemon.relay.address))
    _export(group.local_rank, group.local_size, master)
    return store, group.rank


def _rendezvous(url: str, timeout: timedelta) -> tuple[Store, int, int]:
    request = _parse(url)
    if request.endpoint:
        return *_meet(request, timeout), request.size
    if request.size > 1:
        raise Unreachable(
            f"{request.size} ranks need a daemon, and none is named: start rdzvd and set "
            "RDZV_ENDPOINT, or use rdzv://HOST:PORT, or start the program with rdzv-run or "
            "with torchrun --rdzv-backend rdzv"
        )
    _export(0, 1, LOOPBACK)
    return HashStore(), 0, 1


def rendezvous(
    url: str, timeout: timedelta = default_pg_timeout, **_: object
) -> Iterator[tuple[Store, int, int]]:
    """Raises what PyTorch's own handlers would, with the rdzv.Error as its cause."""
    try:
        result = _rendezvous(url, timeout)
    except InvalidArgument as error:
        raise ValueError(f"rdzv://: {error}") from error
    except Unreachable as error:
        raise DistNetworkError(f"rdzv://: {error}") from error
    except Error as error:
        raise DistStoreError(f"rdzv://: {error}") from error
    yield result
