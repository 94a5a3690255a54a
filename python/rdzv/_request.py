# SPDX-License-Identifier: MIT
"""Tagged messages that have been posted."""

from collections.abc import Sequence

from rdzv import _native
from rdzv._arguments import INT_MAX, Seconds, to_int, to_milliseconds
from rdzv._buffers import forbid_resizing, on_host
from rdzv._memory import Memory


class Request:
    """A send, or a receive. Its buffers stay in use until `test` or `wait` finds it done.

    Messages move only while their ranks are inside calls on the communicator.
    """

    sizes: list[int] | None = None
    """Once it is done, the bytes in each of its messages."""

    def __init__(
        self,
        memory: Memory,
        rank: int,
        messages: Sequence[tuple[object, int]],
        sends: bool,
    ) -> None:
        self._memory, self._state = memory, _native.request_new()
        buffers = [on_host("the buffer", buffer, not sends) for buffer, _ in messages]
        described = [
            (buffer.address, buffer.nbytes, to_int("tag", tag, -INT_MAX - 1))
            for buffer, (_, tag) in zip(buffers, messages, strict=True)
        ]
        for buffer, _ in messages:
            forbid_resizing(buffer)
        memory.retained[self._state] = buffers
        try:
            if sends:
                _native.request_send(memory.comm, self._state, rank, described[0])
            else:
                _native.request_receive(memory.comm, self._state, rank, tuple(described))
        finally:
            self._release_if_done()

    def _release_if_done(self) -> None:
        if not _native.request_is_pending(self._state):
            self._memory.retained.pop(self._state, None)

    def _advance(self, waits: bool, timeout_ms: int) -> None:
        try:
            self.sizes = _native.request_advance(self._memory.comm, self._state, waits, timeout_ms)
        finally:
            self._release_if_done()

    def test(self) -> bool:
        """Make progress without blocking, and return whether it is done."""
        self._advance(False, 0)
        return self.sizes is not None

    def wait(self, *, timeout: Seconds = None) -> int:
        """Wait until it is done, and return its bytes. After a Timeout it is still pending."""
        self._advance(True, to_milliseconds(timeout))
        return sum(self.sizes or ())
