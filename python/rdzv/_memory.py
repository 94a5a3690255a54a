# SPDX-License-Identifier: MIT
"""The two kinds of memory: how a communicator takes in buffers, and how long it keeps them."""

from collections.abc import Callable

from rdzv import _native
from rdzv._buffers import Buffer, on_gpu, on_host, to_stream
from rdzv._errors import InvalidArgument


class Memory:
    """Host memory, on which a call is complete when it returns."""

    def __init__(self, comm: _native.Handle) -> None:
        self.comm = comm

        # The extension empties these, however the communicator ends. The first goes before it is
        # freed, so that only the program's own arrays keep a window's memory.
        self.window_refs: dict[int, object] = {}
        self.retained: dict[object, object] = {}  # Whatever the library may still use.

    def stream(self, stream: object) -> int:
        if stream is not None:
            raise InvalidArgument('a stream needs a communicator with memory="cuda"')
        return 0

    def buffer(self, name: str, value: object, writes: bool, stream: int) -> Buffer:
        return on_host(name, value, writes)

    def run(self, call: Callable[..., None], waits: bool, buffers: object, *arguments: int) -> None:
        """The first of the arguments is the stream."""
        call(self.comm, *arguments)

    def wait(self, stream: int, timeout_ms: int) -> None:
        _native.comm_wait(self.comm, stream, timeout_ms)


class CudaMemory(Memory):
    """A call is queued on a stream, so its buffers are kept until the GPU has passed it."""

    def __init__(self, comm: _native.Handle) -> None:
        super().__init__(comm)
        # The keys in `retained` of the calls on each side of the library's mark.
        self._before_mark: list[object] = []
        self._after_mark: list[object] = []

    def stream(self, stream: object) -> int:
        return to_stream(stream)

    def buffer(self, name: str, value: object, writes: bool, stream: int) -> Buffer:
        buffer, busy_stream = on_gpu(name, value, writes, stream)
        if busy_stream is not None:
            self.wait(busy_stream, 0)
        return buffer

    def run(self, call: Callable[..., None], waits: bool, buffers: object, *arguments: int) -> None:
        self._after_mark.append(key := object())
        self.retained[key] = buffers
        try:
            call(self.comm, *arguments)
        except InvalidArgument:  # Nothing was queued.
            self.retained.pop(key, None)
            raise
        if waits:
            self.wait(arguments[0], 0)
        elif _native.comm_advance_mark(self.comm, arguments[0]):
            self._release(self._before_mark)
            self._before_mark, self._after_mark = self._after_mark, []

    def wait(self, stream: int, timeout_ms: int) -> None:
        super().wait(stream, timeout_ms)
        self._release(self._before_mark)
        self._release(self._after_mark)

    def _release(self, keys: list[object]) -> None:
        while keys:
            self.retained.pop(keys.pop(), None)
