# SPDX-License-Identifier: MIT
"""The two kinds of memory: how a communicator takes in a call's buffers, and ends the call."""

from collections.abc import Callable

from rdzv import _native
from rdzv._buffers import Buffer, on_gpu, on_host, to_stream
from rdzv._errors import InvalidArgument


class HostMemory:
    """A call is complete when it returns."""

    def __init__(self, comm: _native.Handle) -> None:
        self._comm = comm

    def stream(self, stream: object) -> int:
        if stream is not None:
            raise InvalidArgument('a stream needs a communicator with memory="cuda"')
        return 0

    def buffer(self, name: str, value: object, writes: bool, stream: int) -> Buffer:
        return on_host(name, value, writes)

    def run(self, call: Callable[..., None], waits: bool, buffers: object, *arguments: int) -> None:
        call(self._comm, *arguments)

    def forget_buffers(self) -> None:
        pass


class CudaMemory:
    """A call is queued on a stream, so its buffers are kept until the GPU has passed it."""

    def __init__(self, comm: _native.Handle, retained: dict[object, object]) -> None:
        self._comm = comm
        self._before_mark: list[object] = []
        self._after_mark: list[object] = []
        retained[CudaMemory] = self._before_mark, self._after_mark

    def stream(self, stream: object) -> int:
        return to_stream(stream)

    def buffer(self, name: str, value: object, writes: bool, stream: int) -> Buffer:
        buffer, busy_stream = on_gpu(name, value, writes, stream)
        if busy_stream is not None:
            _native.comm_wait(self._comm, busy_stream, 0)
        return buffer

    def run(self, call: Callable[..., None], waits: bool, buffers: object, *arguments: int) -> None:
        """The first of the arguments is the stream."""
        self._after_mark.append(buffers)
        call(self._comm, *arguments)
        if waits:
            _native.comm_wait(self._comm, arguments[0], 0)
            self.forget_buffers()
        elif _native.comm_advance_mark(self._comm, arguments[0]):
            self._before_mark[:] = self._after_mark
            self._after_mark.clear()

    def forget_buffers(self) -> None:
        """After a wait that has succeeded."""
        self._before_mark.clear()
        self._after_mark.clear()
