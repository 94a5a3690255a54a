# SPDX-License-Identifier: MIT
"""Bare clients of both protocols. A request is encoded beforehand, so sending it takes no time."""

import json
import os
import socket
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

HANG_SECONDS = 120
NEVER = 2**64 - 1
OK, TIMEOUT = 0, 3
REQUEST_HEADER = struct.Struct("<IHHQQ")
REPLY_HEADER = struct.Struct("<IHHQQq")
PIPELINE_DEPTH = 1000


class Op(IntEnum):
    HELLO = 1
    HEARTBEAT = 2
    BYE = 4
    REPORT = 7
    SET = 16
    ADD = 19
    WAIT = 20
    CHECK = 21
    DELETE = 22
    MULTI_GET = 25
    MULTI_SET = 26
    JOIN = 48
    STATUS = 80
    JOB_CREATE = 82
    JOB_SHOW = 84
    JOB_RESET = 86
    JOB_DESTROY = 87
    JOB_PROBE = 89
    JOB_LOG = 91


class TorchOp(IntEnum):
    CHECK = 5
    WAIT = 6
    MULTI_GET = 10
    MULTI_SET = 11
    CANCEL_WAIT = 12


class Answer(NamedTuple):
    number: int
    body: bytes


def u64(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def sized(data: bytes) -> bytes:
    return struct.pack("<I", len(data)) + data


def listed(items: Sequence[bytes]) -> bytes:
    return struct.pack("<I", len(items)) + b"".join(map(sized, items))


def torch_request(op: TorchOp, items: Sequence[bytes]) -> bytes:
    count = len(items) // 2 if op == TorchOp.MULTI_SET else len(items)
    return bytes([op]) + u64(count) + b"".join(u64(len(item)) + item for item in items)


def require(condition: bool, what: str) -> None:
    if not condition:
        raise RuntimeError(f"wrong answer: {what}")


class Connection:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), HANG_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")

    def read(self, size: int) -> bytes:
        data = self.input.read(size)
        require(len(data) == size, "the daemon closed the connection")
        return data

    def close(self) -> None:
        self.input.close()
        self.socket.close()


class TorchClient(Connection):
    def __init__(self, port: int) -> None:
        super().__init__(port)
        self.socket.sendall(bytes.fromhex("00cef7853c"))

    def call(self, request: bytes, expected: bytes) -> None:
        self.socket.sendall(request)
        require(self.read(len(expected)) == expected, f"to PyTorch's request {request[0]}")


class Client(Connection):
    """With no job, it is an admin client. It sends no heartbeats, so it asks for no peer timeout."""

    def __init__(self, port: int, job: bytes = b"") -> None:
        super().__init__(port)
        self.last_id = self.ack = 0
        hello = sized(os.urandom(16)) + u64(1, 0, NEVER) + sized(job) + sized(b"bench") + bytes(4)
        self.socket.sendall(b"RDZV?\n\1\0" + self.frame(Op.HELLO, hello))
        self.read(8)
        self.receive()

    def frame(self, op: Op, fields: bytes, flags: int = 0) -> bytes:
        self.last_id += 1
        number = self.last_id if op > Op.REPORT else 0
        size = REQUEST_HEADER.size + len(fields)
        return REQUEST_HEADER.pack(size, op, flags, number, self.ack) + fields

    def send(self, op: Op, *requests: bytes) -> None:
        self.socket.sendall(b"".join(self.frame(op, fields) for fields in requests))

    def receive(self, expected_status: int | None = OK, expected_kind: int = 0) -> Answer:
        """The next reply of that kind. Others are skipped."""
        while True:
            size, kind, status, _, serial, number = REPLY_HEADER.unpack(
                self.read(REPLY_HEADER.size)
            )
            body = self.read(size - REPLY_HEADER.size)
            self.ack = max(self.ack, serial)
            if kind == expected_kind:
                require(expected_status in (status, None), f"status {status}: {body[:200]!r}")
                return Answer(number, body)

    def call(self, op: Op, fields: bytes = b"") -> Answer:
        self.send(op, fields)
        return self.receive()

    def pipeline(self, op: Op, requests: Sequence[bytes]) -> None:
        for first in range(0, len(requests), PIPELINE_DEPTH):
            batch = requests[first : first + PIPELINE_DEPTH]
            self.send(op, *batch)
            for _ in batch:
                self.receive()

    def ask(self, op: Op, fields: bytes = b"") -> Any:
        return json.loads(self.call(op, fields).body)

    def catch_up(self) -> None:
        """Return once the daemon has read all that was sent."""
        self.call(Op.CHECK, listed([]))
