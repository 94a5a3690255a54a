# SPDX-License-Identifier: MIT
"""Another job, which adds to a counter every millisecond and notes its longest wait."""

import contextlib
import multiprocessing
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import NamedTuple

from clients import HANG_SECONDS, Client, Op, require, sized, u64
from store.servers import Server


class Stall(NamedTuple):
    waited_ms: float
    daemon_cpu_ms: float
    """The most that the daemon computed during one wait. The rest is the machine's doing."""


def time_call(server: Server, client: Client, op: Op, fields: bytes) -> tuple[Stall, int]:
    cpu, started = server.cpu_seconds(), time.perf_counter()
    number = client.call(op, fields).number
    waited = time.perf_counter() - started
    return Stall(1e3 * waited, 1e3 * (server.cpu_seconds() - cpu)), number


def keep_adding(server: Server, parent: Connection) -> None:
    client = Client(server.port, b"bystander")
    stalls: list[Stall] = []

    client.call(Op.SET, sized(b"n") + sized(b"0"))
    parent.send(None)
    while not parent.poll(0.001):
        stall, total = time_call(server, client, Op.ADD, sized(b"n") + u64(1))
        stalls.append(stall)
        require(total == len(stalls), "the bystander's sum")
    # An allocator may put work off until it is asked for more than an add needs.
    stalls.append(time_call(server, client, Op.SET, sized(b"k") + sized(bytes(4096)))[0])
    parent.send(Stall(max(stalls).waited_ms, max(stall.daemon_cpu_ms for stall in stalls)))


@contextlib.contextmanager
def bystander(server: Server, results: list[Stall]) -> Iterator[None]:
    """Append the worst stall during the block. It is a process, so the block cannot delay it."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=keep_adding, args=(server, theirs))

    def hear() -> Stall:
        require(ours.poll(HANG_SECONDS), "the bystander got none")
        stall: Stall = ours.recv()
        return stall

    process.start()
    theirs.close()
    try:
        hear()
        yield
        ours.send(None)
        results.append(hear())
    finally:
        process.kill()
        process.join()
