# SPDX-License-Identifier: MIT
"""Windows: memory that the ranks of a node read from each other directly."""

import contextlib
import ctypes
from types import TracebackType
from typing import TYPE_CHECKING, Any

from rdzv import _native
from rdzv._arguments import to_int
from rdzv._buffers import Buffer
from rdzv._errors import Conflict, Error, InvalidArgument, Unsupported
from rdzv._memory import CudaMemory, Memory

if TYPE_CHECKING:
    from typing_extensions import Self

_CLOSED = "the window is closed, or was inherited through fork()"


class _DeviceBytes:
    """GPU memory, for `torch.as_tensor` and `cupy.asarray`, which keep a reference to it."""

    def __init__(self, address: int, nbytes: int, reference: object) -> None:
        self._reference = reference
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (address if nbytes else 0, False),
            "shape": (nbytes,),
            "typestr": "|u1",
        }


def _host_bytes(address: int, nbytes: int, reference: object) -> memoryview:
    exporter: Any = (ctypes.c_ubyte * nbytes).from_address(address)
    exporter.reference = reference
    return memoryview(exporter).cast("B") if nbytes else memoryview(bytearray())


class Window:
    """This rank's part of a window. A send buffer that lies in one is copied once, not twice.

    `Communicator.window` and `Communicator.register` make one. It lasts until all ranks close it,
    or until its communicator ends. Arrays that were made from it stay valid even then, with their
    contents, but are no longer shared.
    """

    address: int
    nbytes: int

    def __init__(
        self,
        memory: Memory,
        address: int,
        nbytes: int,
        registered: tuple[object, Buffer] | None = None,
    ) -> None:
        self._memory, self.address, self.nbytes = memory, address, nbytes
        self._key = object()
        self._is_registered, self._is_closed = registered is not None, False
        memory.retained[self._key] = registered
        self._keep_memory()

    def _keep_memory(self) -> None:
        if not self._is_registered:
            reference = _native.window_ref(self._memory.comm, self.address, False)
            self._memory.window_refs[self.address] = reference

    def _forget(self) -> None:
        self._memory.retained.pop(self._key, None)

    def __repr__(self) -> str:
        return f"<rdzv.Window of {self.nbytes} bytes>"

    @property
    def closed(self) -> bool:
        return self._is_closed or _native.handle_is_closed(self._memory.comm)

    @property
    def buffer(self) -> Any:
        """Its bytes, for `numpy.frombuffer` and `torch.frombuffer`, or on CUDA `torch.as_tensor`.

        For a window that was registered, the buffer that was given.
        """
        registered: Any = self._memory.retained.get(self._key)
        reference = self._memory.window_refs.get(self.address)
        if self.closed or not (registered or reference):
            raise InvalidArgument(_CLOSED)
        if registered:
            return registered[0]
        wrap = _DeviceBytes if isinstance(self._memory, CudaMemory) else _host_bytes
        return wrap(self.address, self.nbytes, reference)

    def peer(self, rank: int) -> memoryview:
        """The part of another rank of this node, on host memory. Not a collective."""
        if isinstance(self._memory, CudaMemory):
            raise Unsupported("another rank's GPU memory cannot be kept valid: use peer_address()")
        address, nbytes = self.peer_address(rank)
        reference = _native.window_ref(self._memory.comm, self.address, True)
        return _host_bytes(address, nbytes, reference)

    def peer_address(self, rank: int) -> tuple[int, int]:
        """Its address and its bytes, for kernels of your own, until the window ends."""
        if self.closed:
            raise InvalidArgument(_CLOSED)
        return _native.window_peer(self._memory.comm, self.address, to_int("rank", rank))

    def close(self) -> None:
        """A collective, which first waits for the communicator's queued calls."""
        if self.closed:
            return
        self._is_closed = True
        if not self._is_registered:
            self._memory.window_refs.pop(self.address, None)
        try:
            _native.window_free(self._memory.comm, self.address)
        except (InvalidArgument, Conflict):  # The window is still there.
            self._is_closed = False
            with contextlib.suppress(Error):
                self._keep_memory()
            raise
        self._forget()

    def __enter__(self) -> "Self":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # After an exception the other ranks may be anywhere, so the communicator's end frees it.
        if error is None:
            self.close()
