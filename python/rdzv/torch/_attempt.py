# SPDX-License-Identifier: MIT
"""Gives a generation of agents an empty store, and a port through which their workers reach it."""

import contextlib
import math
import random
import threading
from concurrent.futures import Future, wait
from dataclasses import dataclass
from datetime import timedelta

from torch.distributed import DistError, TCPStore  # type: ignore[attr-defined]

from rdzv import Group, InvalidArgument, NetworkError
from rdzv.torch._daemon import Daemon
from rdzv.torch._environment import LOOPBACK, choose_master
from rdzv.torch._nodes import Nodes
from rdzv.torch._relay import join_address
from rdzv.torch._settings import Settings

# Above the daemon's torch-ports, and below the ports of torchrun and the kernel's own choices.
_COMMON_PORTS = range(22000, 29000)
_COMMON_PORT_TRIES = 16
# A port may take 3 seconds to find out who connects, and all nodes come at once. PyTorch's client
# tries for about twice this long.
_CONNECT_TIMEOUT = timedelta(seconds=8)
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Attempt:
    group: Group
    job: str
    first_node: str
    """Node 0's address."""
    host: str
    port: int
    store: TCPStore


def _open_on_first_node(daemon: Daemon, group: Group, job: str, host: str) -> int:
    opened = daemon.relay.open_port(job, host) if group.rank == 0 else 0
    port = int(group.broadcast(str(opened), timeout=math.inf))
    if group.rank != 0:
        daemon.relay.vouch(job, host, port)
    return port


def _open_on_each_node(daemon: Daemon, nodes: Nodes, group: Group, job: str) -> int:
    """Look for a number that every node has free, as programs pass rank 0's to the other ranks.

    Of agents that share a machine, only the first can have it, and it then serves for all.
    """
    for common in random.Random(job).sample(_COMMON_PORTS, _COMMON_PORT_TRIES):
        port = None
        with contextlib.suppress(InvalidArgument):
            port = daemon.relay.open_port(job, LOOPBACK, common if group.local_rank == 0 else 0)
        if all(nodes.exchange(port)) and port:
            return port
    return daemon.relay.open_port(job, LOOPBACK)


def _try_to_connect(group: Group, host: str, port: int) -> TCPStore | DistError:
    """On a thread, because PyTorch's client heeds neither signals nor the loss of node 0."""
    connected: Future[TCPStore] = Future()

    def run() -> None:
        try:
            connected.set_result(TCPStore(host, port, timeout=_CONNECT_TIMEOUT))
        except Exception as error:  # noqa: BLE001 - the caller raises it.
            connected.set_exception(error)

    threading.Thread(target=run, name="rdzv-connect", daemon=True).start()
    while not wait([connected], _POLL_SECONDS).done:
        group.raise_for_status()
    try:
        return connected.result()
    except DistError as error:
        return error


def _connect(daemon: Daemon, nodes: Nodes, group: Group, host: str, port: int) -> TCPStore:
    """A connection also fails if node 0 dies or stalls, perhaps after it has entered a round.

    So a node is to blame only if it fails again after all nodes and relays have proved to be alive.
    """
    result = _try_to_connect(group, host, port)
    if any(nodes.exchange(isinstance(result, DistError))):
        daemon.relay.ping()
        group.barrier(timeout=math.inf)
    if isinstance(result, DistError):
        result = _try_to_connect(group, host, port)
    if isinstance(result, DistError):
        raise NetworkError(
            f"cannot use the port for PyTorch at {join_address(host, port)}; behind a firewall or "
            "address translation, give all nodes --rdzv-conf torch_store=each-node"
        ) from result
    return result


def start_attempt(settings: Settings, daemon: Daemon, nodes: Nodes, group: Group) -> Attempt:
    first_node = choose_master(nodes.client, group, math.inf, settings.local_addr)
    with contextlib.ExitStack() as stack:
        job = ""
        if group.rank == 0:
            job = stack.enter_context(daemon.new_store(nodes.client.job, settings.join_timeout))
        job = group.broadcast(job, timeout=math.inf).decode()
        if settings.torch_store == "each-node":
            host, port = LOOPBACK, _open_on_each_node(daemon, nodes, group, job)
        else:
            host, port = first_node, _open_on_first_node(daemon, group, job, first_node)
        store = _connect(daemon, nodes, group, host, port)
    # A node that could not connect leaves instead, which sends the others back to the rendezvous.
    group.barrier(timeout=math.inf)
    store.set_timeout(timedelta(seconds=settings.join_timeout))
    return Attempt(group, job, first_node, host, port, store)
