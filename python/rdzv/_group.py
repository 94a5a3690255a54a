# SPDX-License-Identifier: MIT
"""Groups, and the rounds that the daemon runs for them."""

from array import array
from typing import overload

from rdzv import _native
from rdzv._arguments import INT_MAX, Data, Seconds, to_bytes, to_int, to_milliseconds, to_reason
from rdzv._errors import InvalidArgument, describe
from rdzv._resource import Resource
from rdzv._turns import takes_turn

_ALL_RANKS = _NO_COLOR = -1


def to_split(color: int | None, key: int) -> tuple[int, int]:
    color = _NO_COLOR if color is None else to_int("color", color)
    return color, to_int("key", key, -INT_MAX - 1)


class Group(Resource):
    """This process's place among the ranks that have joined. `Client.join` makes one.

    Its rounds run in the daemon, and suit small values. Every rank makes the same calls in the same
    order, from one thread at a time. A timeout, a bad argument or a disagreement fails that round
    for all ranks, and the group stays usable. A lost rank fails every later round too.

    Closing it leaves the group. A rank whose `with` block ends in an exception is lost instead, and
    the others are told that exception.
    """

    rank: int
    size: int
    node: int
    """Nodes are numbered in the order of their lowest ranks."""
    node_count: int
    local_rank: int
    local_size: int

    def __init__(self, handle: _native.Handle) -> None:
        self._handle = handle
        self.rank, self.size, self.node, self.node_count, self.local_rank, self.local_size = (
            _native.group_describe(handle)
        )

    def __repr__(self) -> str:
        return f"<rdzv.Group: rank {self.rank} of {self.size}>"

    def _refuse(self, call: str, error: BaseException) -> None:
        _native.group_refuse(self._handle, to_reason(f"{call}: {describe(error)}"))

    @property
    def old_ranks(self) -> list[int]:
        """Each rank's number in the group from which this one was split or shrunk."""
        ranks = array("i", [0]) * self.size
        _native.group_old_ranks(self._handle, ranks.buffer_info()[0])
        return ranks.tolist()

    @takes_turn("barrier")
    def barrier(self, *, timeout: Seconds = None) -> None:
        _native.group_barrier(self._handle, to_milliseconds(timeout))

    @takes_turn("broadcast")
    def broadcast(
        self, value: Data | None = None, root: int = 0, *, timeout: Seconds = None
    ) -> bytes:
        """Return the root's value. The other ranks' is ignored."""
        root = to_int("root", root, 0, self.size - 1)
        if root == self.rank and value is None:
            raise InvalidArgument(f"rank {root} is the root, so it must give a value")
        mine = to_bytes("the value", value) if root == self.rank and value is not None else b""
        return _native.group_broadcast(self._handle, mine, root, to_milliseconds(timeout))

    @takes_turn("all_gather")
    def all_gather(self, value: Data, *, timeout: Seconds = None) -> list[bytes]:
        """Return every rank's value, in rank order. Their sizes may differ."""
        mine, timeout_ms = to_bytes("the value", value), to_milliseconds(timeout)
        return _native.group_gather(self._handle, mine, _ALL_RANKS, timeout_ms) or []

    @takes_turn("gather")
    def gather(self, value: Data, root: int = 0, *, timeout: Seconds = None) -> list[bytes] | None:
        """The same on the root, and None elsewhere. In a large group it costs far less."""
        root = to_int("root", root, 0, self.size - 1)
        mine, timeout_ms = to_bytes("the value", value), to_milliseconds(timeout)
        return _native.group_gather(self._handle, mine, root, timeout_ms)

    @takes_turn("nccl_unique_id")
    def nccl_unique_id(self, *, timeout: Seconds = None) -> bytes:
        """Give every rank the same fresh ncclUniqueId. Rank 0 must live until NCCL has used it."""
        return _native.group_nccl_unique_id(self._handle, to_milliseconds(timeout))

    @overload
    def split(self, color: int, key: int = 0, *, timeout: Seconds = None) -> "Group": ...
    @overload
    def split(self, color: None, key: int = 0, *, timeout: Seconds = None) -> None: ...
    @takes_turn("split")
    def split(self, color: int | None, key: int = 0, *, timeout: Seconds = None) -> "Group | None":
        """Make a new group of each colour, ordered by key and then by old rank. None joins none."""
        arguments = *to_split(color, key), to_milliseconds(timeout)
        handle = _native.group_split(self._handle, *arguments)
        return None if handle is None else Group(handle)

    def shrink(self, *, timeout: Seconds = None) -> "Group":
        """Carry on after a failure, in a new group of the survivors, in their old order.

        It waits until every rank has called this or is gone. A healthy group is aborted first.
        """
        return Group(_native.group_shrink(self._handle, to_milliseconds(timeout)))

    def abort(self, reason: str = "") -> None:
        """Fail the group for all its ranks. Any thread may call."""
        _native.group_abort(self._handle, to_reason(reason))

    def raise_for_status(self) -> None:
        """Raise the group's failure, if it has one. Never blocks; any thread may call."""
        _native.group_status(self._handle)
