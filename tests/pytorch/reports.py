# SPDX-License-Identifier: MIT
"""Reads the ranks' reports from a daemon on loopback, by docs/protocol.md, with no verdict."""

import itertools
import json
import os
import socket
import struct
from types import SimpleNamespace

from fixture import HANG_SECONDS
from forks import wait_until

HELLO, JOB_PROBE, JOB_REPORTS = 1, 89, 90
PROBE, STACKS = 1 << 2, 1 << 11
HOLDS_GIL, FROM_LAUNCHER, CANNOT_REPORT, MESSAGE = 1, 1, 2, 2

# A letter is one of struct's, or s for text or b for bytes. A dict is a list of such items.
CALL = {"group": "s", "name": "s", "members": "b", "rank": "I", "peer": "I", "flags": "I"}
CALL |= {"entered": "Q", "finished": "Q", "waited_ms": "Q", "operation": "s", "arguments": "s"}
FRAME = {"file": "s", "function": "s", "line": "I", "flags": "I"}
RANK = {"world": "s", "rank": "I", "pid": "I", "state": "I", "flags": "I", "idle_ms": "Q"}
RANK |= {"stale_ms": "Q", "note": "s", "calls": CALL, "stack": FRAME}
CLIENT = {"job": "s", "host": "s", "contact": "I", "silent_ms": "Q", "age_ms": "Q", "ranks": RANK}


def sized(data):
    return struct.pack("<I", len(data)) + data


class Decoder:
    def __init__(self, data):
        self.rest = data

    def take(self, size):
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def field(self, kind):
        if isinstance(kind, dict):
            return [self.item(kind) for _ in range(self.field("I"))]
        if kind in "sb":
            data = self.take(self.field("I"))
            return data.decode() if kind == "s" else data
        return struct.unpack(f"<{kind}", self.take(struct.calcsize(kind)))[0]

    def item(self, fields):
        inner = Decoder(self.field("b"))
        return SimpleNamespace(**{name: inner.field(kind) for name, kind in fields.items()})


class Reports:
    def __init__(self, case, endpoint, job):
        host, _, port = endpoint.rpartition(":")
        self.job, self.ids = sized(job.encode()), itertools.count(1)
        self.socket = case.enterContext(socket.create_connection((host, int(port)), HANG_SECONDS))
        self.stream = case.enterContext(self.socket.makefile("rb"))
        self.socket.sendall(b"RDZV?\n\2\0")
        hello = sized(os.urandom(16)) + struct.pack("<3Q", 1, 0, 10 * HANG_SECONDS * 1000)
        self.send(HELLO, 0, 0, hello + sized(b"") + sized(b"test") + struct.pack("<I", 1))
        self.stream.read(8)
        self.receive()

    def send(self, op, flags, number, body):
        self.socket.sendall(struct.pack("<IHHQQ", 24 + len(body), op, flags, number, 0) + body)

    def receive(self):
        while True:
            size, kind, status = struct.unpack_from("<IHH", self.stream.read(32))
            body = self.stream.read(size - 32)
            if kind == 0:
                assert status == 0, body
                return body

    def call(self, op, flags, body=b""):
        self.send(op, flags, next(self.ids), self.job + body)
        return self.receive()

    def held(self, flags=0):
        """What the ranks themselves have reported, by rank. This disturbs none of them."""
        page, ranks = Decoder(self.call(JOB_REPORTS, flags, bytes(8))[8:]), []
        while page.rest:
            ranks += page.item(CLIENT).ranks
        own = (rank for rank in ranks if not rank.flags & FROM_LAUNCHER)
        return sorted(own, key=lambda rank: rank.rank)

    def probe(self, flags=0):
        self.call(JOB_PROBE, PROBE | flags)
        wait_until(
            lambda: json.loads(self.call(JOB_PROBE, 0))["unanswered_probes"] == 0, "all answer"
        )
        return self.held(flags)


def pending(rank):
    return [call for call in rank.calls if call.entered > call.finished]
