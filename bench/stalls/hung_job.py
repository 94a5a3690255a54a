# SPDX-License-Identifier: MIT
"""Simulates the reporters of a large PyTorch job that hangs. Each rank has its own connection."""

import contextlib
import multiprocessing
import resource
import select
import struct
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection

from clients import HANG_SECONDS, REPLY_HEADER, Client, Op, listed, require, sized, u64

JOB = b"train"
# In the order in which a step uses them. Ranks are numbered as on a grid with these sides.
GROUPS = {b"tensor": 8, b"pipeline": 16, b"data": 128}
RANKS = 16_384
LATE_RANK = 9_041
STEP = 500
WAITED_MS = 1000  # At the first report, as a real rank's.
# Holds the place of the time waited, in a report that is encoded beforehand.
WAITED = b"<waited>"
STACK_DEPTH = 30
PROBE_EVENT, PROBE_FOR_STACKS, FLAG_STACKS, CALL_NUMBERED = 2, 2, 2048, 1


def u32(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}I", *numbers)


def calls_of(rank: int) -> list[bytes]:
    """A rank waits in its first group that has the late rank, or a rank that waits for it."""
    calls, stride = [], 1
    for name, size in GROUPS.items():
        index = rank // stride % size
        has_entered = rank // stride != LATE_RANK // stride
        has_finished = rank // (stride * size) != LATE_RANK // (stride * size)
        first = rank - index * stride
        calls.append(
            sized(b"%s %d" % (name, first))
            + sized(name)
            + sized(u32(first, stride, size))
            + u32(index, 0, CALL_NUMBERED)
            + u64(STEP + has_entered, STEP + has_finished)
            + WAITED
            + sized(b"all_reduce")
            + sized(b"")
        )
        stride *= size
    return calls


def stack_of(rank: int) -> list[bytes]:
    library = b"/opt/conda/lib/python3.13/site-packages/torch/nn/modules/module.py"
    own = (b"/home/train/data.py", 40) if rank == LATE_RANK else (b"/home/train/model.py", 88)
    places = [own, *((library, line) for line in range(1, STACK_DEPTH))]
    return [sized(file) + sized(b"forward") + u32(line, 0) for file, line in places]


class Rank:
    """Its answers are encoded beforehand, since one core makes those of all ranks."""

    def __init__(self, port: int, rank: int) -> None:
        self.client = Client(port, JOB)
        head = sized(b"") + u32(rank, 1000 + rank, 0, 0) + WAITED + u64(0) + sized(b"")
        self.answers = [
            self.client.frame(Op.HEARTBEAT, listed([]))
            + self.client.frame(Op.REPORT, listed([head + listed(calls_of(rank)) + stack]), flags)
            for stack, flags in ((listed([]), 0), (listed(stack_of(rank)), FLAG_STACKS))
        ]

    def report(self, hung_at: float, with_stack: bool = False) -> None:
        waited_ms = int(1000 * (time.monotonic() - hung_at))
        self.client.socket.sendall(self.answers[with_stack].replace(WAITED, u64(waited_ms)))

    def answer(self, hung_at: float) -> None:
        for _, kind, _, _, _, wanted in REPLY_HEADER.iter_unpack(self.client.socket.recv(4096)):
            if kind == PROBE_EVENT:
                self.report(hung_at, wanted == PROBE_FOR_STACKS)


def answer_probes(port: int, parent: Connection) -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    ranks = {each.client.socket.fileno(): each for each in (Rank(port, n) for n in range(RANKS))}
    hung_at = time.monotonic() - WAITED_MS / 1000

    with select.epoll() as poller:
        for descriptor, rank in ranks.items():
            poller.register(descriptor, select.EPOLLIN)
            rank.report(hung_at)
        parent.send(None)
        while ready := poller.poll(HANG_SECONDS):
            for descriptor, _ in ready:
                ranks[descriptor].answer(hung_at)


@contextlib.contextmanager
def hung_job(port: int) -> Iterator[None]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=answer_probes, args=(port, theirs))

    process.start()
    theirs.close()
    try:
        require(ours.poll(HANG_SECONDS) and ours.recv() is None, "the ranks did not connect")
        yield
    finally:
        process.kill()
        process.join()
