# SPDX-License-Identifier: MIT
"""An exception for each status of the C libraries."""


class Error(Exception):
    """Any failure of rdzv. The fields are filled in if it is about the ranks of a group."""

    ranks: list[int]
    """Those that were lost or missing, or that aborted, cancelled or disagreed: up to 64 ranges."""
    rank_count: int = 0
    """Their number, which also counts those that `ranks` has no room for."""
    group: str | None = None
    """The group in whose numbering they are."""
    attempt: str | None = None
    reason: str | None = None
    """Why a rank was lost, or what it gave for an abort."""
    host: str | None = None
    """Like `pid` and `world_rank`, that of the lowest of the ranks."""
    pid: int | None = None
    world_rank: int | None = None

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.ranks = []

    def __str__(self) -> str:
        # KeyError would put the message in quotes.
        return str(self.args[0])


class InvalidArgument(Error, ValueError):
    """A bad argument or variable, here or on another rank; or a closed or forked handle."""


class InvalidType(InvalidArgument, TypeError):
    """An argument, or a buffer's elements, of the wrong type."""


class OutOfMemory(Error, MemoryError):
    """Out of memory, here or in the daemon."""


class Timeout(Error, TimeoutError):
    """The deadline passed."""


class Cancelled(Error):
    """The handle was closed during the call, or another rank was interrupted in it."""


class NotFound(Error, KeyError):
    """No such key, item or job."""


class Unreachable(Error, ConnectionError):
    """No daemon answered before the deadline."""


class ProtocolError(Error):
    """What answered is not an rdzv daemon."""


class Denied(Error, PermissionError):
    """The credential does not allow it."""


class PeerLost(Error):
    """A rank that is needed has died or left."""


class Aborted(Error):
    """The job, the group or the communicator was aborted."""


class LimitExceeded(Error):
    """Past a limit of the daemon. Nothing has changed."""


class Conflict(Error):
    """Ranks disagree, or the name or the rank is taken."""


class NotANumber(Error, ValueError):
    """The value is not a counter, or the sum overflows."""


class Expired(Error):
    """The daemon no longer knows this client."""


class OutcomeUnknown(Error):
    """A write was sent, and may or may not have been applied."""


class Unsupported(Error):
    """This build, daemon or machine cannot do it."""


class SystemCallError(Error, OSError):
    """A system call failed."""


class GPUError(Error):
    """CUDA or NCCL reported an error."""


class TooLong(Error):
    """A message is longer than the buffer that was posted for it."""


class NetworkError(Error):
    """Ranks are alive, but the network between them has failed."""


_BY_STATUS: dict[int, type[Error]] = {
    1: InvalidArgument,
    2: OutOfMemory,
    3: Timeout,
    4: Cancelled,
    5: NotFound,
    6: Unreachable,
    7: ProtocolError,
    8: Denied,
    9: PeerLost,
    10: Aborted,
    11: LimitExceeded,
    12: Conflict,
    13: NotANumber,
    14: Expired,
    15: OutcomeUnknown,
    16: Unsupported,
    17: SystemCallError,
    18: GPUError,
    19: TooLong,
    20: NetworkError,
}

_Failure = tuple[list[tuple[int, int]], int, bytes, bytes, bytes, bytes, int, int]


def from_status(status: int, message: bytes, failure: _Failure | None = None) -> Error:
    """Called by the extension, with the fields of a struct rdzv_failure."""
    error = _BY_STATUS.get(status, Error)(message.decode(errors="replace"))
    if failure:
        ranges, error.rank_count, *texts, pid, world_rank = failure
        error.ranks = [rank for first, last in ranges for rank in range(first, last + 1)]
        error.group, error.attempt, error.reason, error.host = (
            text.decode(errors="replace") or None for text in texts
        )
        error.pid = pid or None
        error.world_rank = world_rank if world_rank >= 0 else None
    return error


def describe(error: BaseException) -> str:
    """For the other ranks."""
    return f"{type(error).__name__}: {error}".removesuffix(": ")
