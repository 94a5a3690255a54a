# SPDX-License-Identifier: MIT
# mypy: disable-error-code="import"
"""A rank that times set and add, with rdzv's client and with PyTorch's, and checks the results."""

import contextlib
import json
import os
import socket
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import rdzv
from clock import slowest_us
from torch.distributed import TCPStore  # type: ignore[attr-defined]

CALLS = 500  # In a batch. So many sets fit in a socket, so PyTorch's need not wait for its server.
BATCHES = 9
VALUE_BYTES = 128

Store = Any  # An rdzv.Client or a TCPStore, whose stub does not admit the bytes that it takes.
Pairs = list[tuple[str, bytes]]


def set_all(store: Store, pairs: Pairs) -> None:
    for key, value in pairs:
        store.set(key, value)


def set_all_then_confirm(store: Store, pairs: Pairs) -> None:
    """PyTorch's server keeps a connection's order, so any reply shows that the sets are applied."""
    set_all(store, pairs)
    store.check([pairs[-1][0]])


def set_and_confirm_each(store: Store, pairs: Pairs) -> None:
    for key, value in pairs:
        store.set(key, value)
        store.check([key])


def time_sets(way: Callable[[Store, Pairs], None], world: rdzv.Group, store: Store) -> float:
    """Our set returns with the daemon's reply, so it needs no other confirmation."""
    keys = [f"{world.rank}/{index}" for index in range(CALLS)]
    values = [os.urandom(VALUE_BYTES) for _ in keys]
    write = set_all if isinstance(store, rdzv.Client) else way
    elapsed = slowest_us(world, partial(write, store, list(zip(keys, values, strict=True))))
    if list(store.multi_get(keys)) != values:
        raise RuntimeError(f"{store} does not have what rank {world.rank} has set")
    return elapsed / CALLS


def time_adds(world: rdzv.Group, store: Store) -> float:
    def add_all() -> None:
        for _ in range(CALLS):
            store.add("counter", 1)

    before = store.add("counter", 0)
    elapsed = slowest_us(world, add_all)
    if (grown := store.add("counter", 0) - before) != CALLS * world.size:
        raise RuntimeError(f"{CALLS * world.size} adds to {store} added {grown}")
    return elapsed / CALLS


ROWS: dict[str, Callable[[rdzv.Group, Store], float]] = {
    "add": time_adds,
    "set, until it returns": partial(time_sets, set_all),
    "set, until it is known to be applied": partial(time_sets, set_and_confirm_each),
    f"set, until the last of {CALLS} is known to be applied": partial(
        time_sets, set_all_then_confirm
    ),
}


def rdzv_on_tcp(world: rdzv.Group, stack: contextlib.ExitStack) -> Store:
    """Rank 0 serves on loopback, as it does for PyTorch."""
    endpoint = ""
    if world.rank == 0:
        endpoint = stack.enter_context(rdzv.Server(listen="127.0.0.1:0")).endpoint
    endpoint = world.broadcast(endpoint.encode()).decode()
    return stack.enter_context(rdzv.Client(endpoint, job="default"))


def pytorch(world: rdzv.Group) -> Store:
    if world.rank != 0:
        return TCPStore("127.0.0.1", int(world.broadcast(b"")))

    # Given a bound socket, the server does not listen on every interface.
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    world.broadcast(str(port).encode())
    return TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())


def main() -> None:
    with rdzv.Client() as client, client.join() as world, contextlib.ExitStack() as stack:
        stores = {
            "rdzv": client,
            "rdzv on TCP": rdzv_on_tcp(world, stack),
            "PyTorch": pytorch(world),
        }
        times = {}
        for row, time_batch in ROWS.items():
            turns = [[time_batch(world, each) for each in stores.values()] for _ in range(BATCHES)]
            times[row] = dict(zip(stores, map(median, zip(*turns, strict=True)), strict=True))
        # Rank 0's servers must outlast the other rank's last check.
        world.barrier()
        if world.rank == 0:
            print(json.dumps(times))


if __name__ == "__main__":
    main()
