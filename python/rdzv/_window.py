# SPDX-License-Identifier: MIT
"""Windows: memory that the ranks of a node read from each other directly."""

import ctypes
from types import TracebackType
from typing import TYPE_CHECKING, Any

from rdzv import _native
from rdzv._arguments import to_int
from rdzv._errors import InvalidArgument, Unsupported

if TYPE_CHECKING:
    from typing_extensions import Self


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
        comm: _native.Handle,
        retained: dict[object, object],
        address: int,
        nbytes: int,
        is_on_gpu: bool,
        registered: object = None,
        retained_as: object = None,
    ) -> None:
        self._comm, self._retained, self._is_on_gpu = comm, retained, is_on_gpu
        self.address, self.nbytes = address, nbytes
        self._registered, self._retained_as = registered, retained_as
        self._is_freed = False
        self._reference = None
        if registered is None:
            self._reference = _native.window_ref(comm, address, False)

    def __repr__(self) -> str:
        return f"<rdzv.Window of {self.nbytes} bytes>"

    @property
    def closed(self) -> bool:
        return self._is_freed or _native.handle_is_closed(self._comm)

    def _check_open(self) -> None:
        if self.closed:
            raise InvalidArgument("the window is closed, or was inherited through fork()")

    @property
    def buffer(self) -> Any:
        """Its bytes, for `numpy.frombuffer` and `torch.frombuffer`, or on CUDA `torch.as_tensor`.

        For a window that was registered, the buffer that was given.
        """
        reference, registered = self._reference, self._registered
        self._check_open()
        if registered is not None:
            return registered
        wrap = _DeviceBytes if self._is_on_gpu else _host_bytes
        return wrap(self.address, self.nbytes, reference)

    def peer(self, rank: int) -> memoryview:
        """The part of another rank of this node, on host memory. Not a collective."""
        if self._is_on_gpu:
            raise Unsupported("another rank's GPU memory cannot be kept valid: use peer_address()")
        address, nbytes = self.peer_address(rank)
        return _host_bytes(address, nbytes, _native.window_ref(self._comm, self.address, True))

    def peer_address(self, rank: int) -> tuple[int, int]:
        """Its address and its bytes, for kernels of your own, until the window ends."""
        self._check_open()
        return _native.window_peer(self._comm, self.address, to_int("rank", rank))

    def close(self) -> None:
        """A collective, which first waits for the communicator's queued calls."""
        self._drop_reference()
        if self.closed:
            return
        try:
            _native.window_free(self._comm, self.address)
        except BaseException:
            if self._registered is None and not self.closed:
                self._reference = _native.window_ref(self._comm, self.address, False)
            raise
        self._is_freed = True
        self._retained.pop(self._retained_as, None)

    def _drop_reference(self) -> None:
        """So that only the program's own arrays keep the memory."""
        self._reference = None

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
