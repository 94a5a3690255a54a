# SPDX-License-Identifier: MIT
"""Collectives, on the caller's own arrays."""

import sys
from array import array
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, overload

from rdzv import _native
from rdzv._arguments import (
    INT64_MAX,
    Seconds,
    to_choice,
    to_int,
    to_list,
    to_milliseconds,
    to_reason,
    wrong_type,
)
from rdzv._buffers import ABSENT, Buffer
from rdzv._errors import Error, InvalidArgument, Unsupported, describe
from rdzv._group import Group, to_split
from rdzv._memory import CudaMemory, Memory
from rdzv._request import Request
from rdzv._resource import Resource
from rdzv._shapes import check_fit, lay_out_parts, share_of, to_reduction
from rdzv._turns import takes_turn
from rdzv._window import Window

MemoryKind = Literal["host", "cuda"]
Transport = Literal["auto", "memcpy", "nccl"]
Op = Literal["sum", "prod", "max", "min", "avg"]

# In the order of the C enums.
_MEMORIES: tuple[MemoryKind, ...] = "host", "cuda"
_TRANSPORTS: tuple[Transport, ...] = "auto", "memcpy", "nccl"

_NO_PEER = _CURRENT_DEVICE = -1


def _to_device(device: Any) -> int:
    """PyTorch need not make its current GPU the thread's, so it is asked if it has one."""
    if hasattr(device, "type"):
        if device.type != "cuda":
            raise InvalidArgument(f"device is {device}, which is no GPU")
        device = device.index
    torch = sys.modules.get("torch")
    if device is None and torch and torch.cuda.is_initialized():
        device = torch.cuda.current_device()
    return _CURRENT_DEVICE if device is None else to_int("device", device)


@takes_turn("Communicator")
def _create(
    group: Group,
    memory: MemoryKind,
    device: Any,
    transport: Transport,
    timeout: Seconds,
    staging_size: int,
    memcpy_threshold: int,
) -> _native.Handle:
    if device is not None and memory == "host":
        raise InvalidArgument('a device needs memory="cuda"')
    return _native.comm_new(
        group._handle,
        to_choice("memory", memory, _MEMORIES),
        _to_device(device) if memory == "cuda" else _CURRENT_DEVICE,
        to_choice("transport", transport, _TRANSPORTS),
        to_milliseconds(timeout),
        to_int("staging_size", staging_size, 0, INT64_MAX),
        to_int("memcpy_threshold", memcpy_threshold, 0, INT64_MAX),
    )


class _Call:
    """The stream and the buffers of one collective."""

    __slots__ = ("_buffers", "_memory", "_stream", "_waits")

    def __init__(self, memory: Memory, stream: object = None) -> None:
        self._memory, self._stream, self._waits = memory, memory.stream(stream), stream is None
        self._buffers: list[Buffer] = []

    def buffer(self, name: str, value: object, writes: bool = False) -> Buffer:
        buffer = self._memory.buffer(name, value, writes, self._stream)
        self._buffers.append(buffer)
        return buffer

    def run(self, function: Callable[..., None], *arguments: int) -> None:
        self._memory.run(function, self._waits, self._buffers, self._stream, *arguments)


class Communicator(Resource):
    """Collectives among all the ranks of a group, which all make one. It outlives the group.

    Every rank makes the same calls in the same order, from one thread at a time. A buffer is a
    contiguous NumPy array, PyTorch tensor, or any object with the buffer protocol, DLPack or the
    CUDA Array Interface. None is copied on its way in or out. A *share* is one of a buffer's equal
    parts, of which there is one for each rank.

    A bad argument raises on every rank, and within one node the communicator stays usable. A lost
    rank, a timeout or a Ctrl-C fails it for good.

    With `memory="cuda"`, it uses `device`, else PyTorch's current GPU, else the thread's. A call
    that is given a `stream` is only queued there, and its results count once `wait` has returned.
    Without one, the call waits.
    """

    rank: int
    size: int
    memory: MemoryKind

    def __init__(
        self,
        group: Group,
        *,
        memory: MemoryKind = "host",
        device: Any = None,
        transport: Transport = "auto",
        timeout: Seconds = None,
        staging_size: int = 0,
        memcpy_threshold: int = 0,
    ) -> None:
        if not isinstance(group, Group):
            raise wrong_type("group", group, "a Group")
        handle = _create(group, memory, device, transport, timeout, staging_size, memcpy_threshold)
        self._adopt(handle, memory, transport)

    def _adopt(self, handle: _native.Handle, memory: MemoryKind, transport: Transport) -> None:
        self._handle, self.memory, self._transport = handle, memory, transport
        self._memory = CudaMemory(handle) if memory == "cuda" else Memory(handle)
        self.rank, self.size = _native.comm_adopt(
            handle, self._memory.window_refs, self._memory.retained
        )

    def __repr__(self) -> str:
        return f"<rdzv.Communicator on {self.memory} memory: rank {self.rank} of {self.size}>"

    def _refuse(self, call: str, error: BaseException) -> None:
        """A refusal waits for the other ranks, which a Ctrl-C must not."""
        if isinstance(error, Exception):
            _native.comm_refuse(self._handle, call, to_reason(error))
        else:
            self.abort(describe(error))

    def _to_rank(self, name: str, rank: int) -> int:
        return to_int(name, rank, 0, self.size - 1)

    def _to_peer(self, name: str, rank: int | None) -> int:
        return _NO_PEER if rank is None else self._to_rank(name, rank)

    def _per_rank(self, name: str, items: Iterable[Any]) -> list[Any]:
        items = to_list(name, items)
        if len(items) != self.size:
            raise InvalidArgument(f"{name} has {len(items)} entries for {self.size} ranks")
        return items

    @takes_turn("barrier")
    def barrier(self, *, stream: object = None) -> None:
        _Call(self._memory, stream).run(_native.comm_barrier)

    @takes_turn("broadcast")
    def broadcast(self, buffer: object, root: int = 0, *, stream: object = None) -> None:
        """Copy the root's buffer to everybody's."""
        call = _Call(self._memory, stream)
        root = self._to_rank("root", root)
        both = call.buffer("the buffer", buffer, writes=root != self.rank)
        call.run(_native.comm_broadcast, both.address, both.address, both.nbytes, root)

    @takes_turn("scatter")
    def scatter(self, send: object, recv: object, root: int = 0, *, stream: object = None) -> None:
        """Rank r gets share r of the root's `send`. The other ranks' is ignored."""
        call = _Call(self._memory, stream)
        root = self._to_rank("root", root)
        source, target = ABSENT, call.buffer("recv", recv, writes=True)
        if root == self.rank:
            source = call.buffer("send", send)
            check_fit("send", source, "recv", target, self.size)
        call.run(_native.comm_scatter, source.address, target.address, target.nbytes, root)

    @takes_turn("gather")
    def gather(self, send: object, recv: object, root: int = 0, *, stream: object = None) -> None:
        """Share r of the root's `recv` comes from rank r. The other ranks' is ignored."""
        call = _Call(self._memory, stream)
        root = self._to_rank("root", root)
        source, target = call.buffer("send", send), ABSENT
        if root == self.rank:
            target = call.buffer("recv", recv, writes=True)
            check_fit("recv", target, "send", source, self.size)
        call.run(_native.comm_gather, source.address, target.address, source.nbytes, root)

    @takes_turn("all-gather")
    def all_gather(self, send: object, recv: object, *, stream: object = None) -> None:
        """Share r of every `recv` comes from rank r."""
        call = _Call(self._memory, stream)
        source, target = call.buffer("send", send), call.buffer("recv", recv, writes=True)
        check_fit("recv", target, "send", source, self.size)
        call.run(_native.comm_all_gather, source.address, target.address, source.nbytes)

    @takes_turn("all-to-all")
    def all_to_all(self, send: object, recv: object, *, stream: object = None) -> None:
        """Share j of rank i's `send` becomes share i of rank j's `recv`."""
        call = _Call(self._memory, stream)
        source, target = call.buffer("send", send), call.buffer("recv", recv, writes=True)
        check_fit("recv", target, "send", source)
        share = share_of("send", source, self.size)
        call.run(_native.comm_all_to_all, source.address, target.address, share)

    @takes_turn("all-to-allv")
    def all_to_allv(
        self,
        send: object,
        send_counts: Iterable[int],
        recv: object,
        recv_counts: Iterable[int],
        *,
        send_offsets: Iterable[int] | None = None,
        recv_offsets: Iterable[int] | None = None,
        stream: object = None,
    ) -> None:
        """An all-to-all in which rank i's `send_counts[j]` equals rank j's `recv_counts[i]`.

        Counts and offsets are along the first dimension. Without offsets, the parts follow each
        other from the buffer's start.
        """
        call = _Call(self._memory, stream)
        source, target = call.buffer("send", send), call.buffer("recv", recv, writes=True)
        check_fit("recv", target, "send", source, times=None)
        table = array("L")
        for name, buffer, counts, offsets in (
            ("send", source, send_counts, send_offsets),
            ("recv", target, recv_counts, recv_offsets),
        ):
            if offsets is not None:
                offsets = self._per_rank(f"{name}_offsets", offsets)
            counts = self._per_rank(f"{name}_counts", counts)
            table.extend(lay_out_parts(name, buffer, counts, offsets))
        call.run(_native.comm_all_to_allv, source.address, target.address, table.buffer_info()[0])

    @takes_turn("permute")
    def permute(
        self, send: object, recv: object, targets: Iterable[int | None], *, stream: object = None
    ) -> None:
        """Each rank r sends to `targets[r]`, or for None to nobody. All give the same list."""
        call = _Call(self._memory, stream)
        source, target = call.buffer("send", send), call.buffer("recv", recv, writes=True)
        check_fit("recv", target, "send", source)
        ranks = self._per_rank("targets", targets)
        table = array("i", [self._to_peer("a target", rank) for rank in ranks])
        addresses = source.address, target.address
        call.run(_native.comm_permute, *addresses, source.nbytes, table.buffer_info()[0])

    @takes_turn("sendrecv")
    def sendrecv(
        self,
        send: object,
        dest: int | None,
        recv: object,
        source: int | None,
        *,
        stream: object = None,
    ) -> None:
        """Send to one rank and receive from one; None is nobody. Every rank must call."""
        call = _Call(self._memory, stream)
        out = ABSENT if dest is None else call.buffer("send", send)
        into = ABSENT if source is None else call.buffer("recv", recv, writes=True)
        dest, source = self._to_peer("dest", dest), self._to_peer("source", source)
        call.run(
            _native.comm_sendrecv, out.address, out.nbytes, dest, into.address, into.nbytes, source
        )

    @takes_turn("all-reduce")
    def all_reduce(
        self, send: object, recv: object = None, *, op: Op = "sum", stream: object = None
    ) -> None:
        """Without `recv`, the result replaces `send`. On the host, all ranks get the same bits."""
        call = _Call(self._memory, stream)
        source = target = call.buffer("send", send, writes=recv is None)
        if recv is not None:
            target = call.buffer("recv", recv, writes=True)
            check_fit("recv", target, "send", source)
        reduction = to_reduction(source, target, op)
        call.run(_native.comm_all_reduce, source.address, target.address, *reduction)

    @takes_turn("reduce")
    def reduce(
        self,
        send: object,
        recv: object = None,
        root: int = 0,
        *,
        op: Op = "sum",
        stream: object = None,
    ) -> None:
        """Only the root gets the result: in `recv`, or without one in `send`."""
        call = _Call(self._memory, stream)
        root = self._to_rank("root", root)
        source = target = call.buffer("send", send, writes=root == self.rank and recv is None)
        if root == self.rank and recv is not None:
            target = call.buffer("recv", recv, writes=True)
            check_fit("recv", target, "send", source)
        reduction = to_reduction(source, target, op)
        call.run(_native.comm_reduce, source.address, target.address, *reduction, root)

    @takes_turn("reduce-scatter")
    def reduce_scatter(
        self, send: object, recv: object, *, op: Op = "sum", stream: object = None
    ) -> None:
        """Rank r gets the reduction of all ranks' shares r."""
        call = _Call(self._memory, stream)
        source, target = call.buffer("send", send), call.buffer("recv", recv, writes=True)
        check_fit("send", source, "recv", target, self.size)
        reduction = to_reduction(source, target, op)
        call.run(_native.comm_reduce_scatter, source.address, target.address, *reduction)

    def _post(self, rank: int, messages: list[tuple[object, int]], sends: bool) -> Request:
        if self.memory != "host":
            raise Unsupported("tagged messages are for host memory: on CUDA use sendrecv()")
        rank = self._to_rank("the other rank", rank)
        return Request(self._memory, rank, messages, sends)

    def isend(self, buffer: object, dest: int, tag: int = 0) -> Request:
        """Post a message, on host memory. It is done only once it has found its buffer."""
        return self._post(dest, [(buffer, tag)], sends=True)

    def irecv(self, buffer: object, source: int, tag: int = 0) -> Request:
        """Post a buffer for one message, which may be shorter."""
        return self._post(source, [(buffer, tag)], sends=False)

    def irecv_grouped(self, buffers: Mapping[int, object], source: int) -> Request:
        """Post a buffer for each of up to 8 tags, as one request."""
        if not isinstance(buffers, Mapping):
            raise wrong_type("buffers", buffers, "a dict from tags to buffers")
        return self._post(source, [(buffer, tag) for tag, buffer in buffers.items()], sends=False)

    @takes_turn("window-alloc")
    def window(self, nbytes: int) -> Window:
        """A collective that allocates a window. Sizes may differ, and the contents are undefined."""
        nbytes = to_int("nbytes", nbytes, 0, INT64_MAX)
        return Window(self._memory, _native.window_alloc(self._handle, nbytes), nbytes)

    @takes_turn("window-register")
    def register(self, buffer: object) -> Window:
        """A collective that makes a window of a GPU buffer, and keeps the buffer allocated."""
        call = _Call(self._memory)
        if self.memory != "cuda":
            raise Unsupported("host memory cannot be shared once it is allocated: use window()")
        found = call.buffer("the buffer", buffer)
        window = Window(self._memory, found.address, found.nbytes, (buffer, found))
        try:
            _native.window_register(self._handle, found.address, found.nbytes)
        except InvalidArgument:  # Only then is it certain that no other rank has mapped it.
            window._forget()
            raise
        return window

    @overload
    def split(self, color: int, key: int = 0) -> "Communicator": ...
    @overload
    def split(self, color: None, key: int = 0) -> None: ...
    @takes_turn("split")
    def split(self, color: int | None, key: int = 0) -> "Communicator | None":
        """A collective that makes a communicator of each colour, as `Group.split` does."""
        arguments = to_split(color, key)
        handle = _native.comm_split(self._handle, *arguments)
        if handle is None:
            return None
        part = Communicator.__new__(Communicator)
        part._adopt(handle, self.memory, self._transport)
        return part

    def wait(self, stream: object = None, *, timeout: Seconds = None) -> None:
        """Wait until the queued calls, and all else on `stream`, have finished."""
        self._memory.wait(self._memory.stream(stream), to_milliseconds(timeout))

    @property
    def transport(self) -> Transport:
        """How data moves within a node. All ranks set the same."""
        return self._transport

    @transport.setter
    def transport(self, transport: Transport) -> None:
        _native.comm_set_transport(self._handle, to_choice("transport", transport, _TRANSPORTS))
        self._transport = transport

    @property
    def last_transport(self) -> Transport:
        """The one that the last collective took."""
        return _TRANSPORTS[_native.comm_last_transport(self._handle)]

    def abort(self, reason: str = "") -> None:
        """Fail the communicator for all its ranks. Any thread may call."""
        _native.comm_abort(self._handle, to_reason(reason))

    def raise_for_status(self) -> None:
        """Raise the communicator's failure, if it has one. Never blocks; any thread may call."""
        _native.comm_status(self._handle)

    def on_failure(self, callback: Callable[[Error], object] | None) -> None:
        """On CUDA, have `callback` called once, on another thread, if the communicator fails.

        After a failure, streams stay blocked until this rank has been told. So a program that waits
        in CUDA itself, and not in `wait`, needs a callback. It must not wait for the GPU.
        The communicator then lasts until it is closed.
        """
        # The library may be running an earlier one, so all are kept. So is the handle, which must
        # not be collected on the callback's thread.
        self._memory.retained[object()] = callback, self._handle
        _native.comm_on_failure(self._handle, callback)
