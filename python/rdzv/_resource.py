# SPDX-License-Identifier: MIT
"""How clients, groups, communicators and servers end: when closed, collected, or at the exit."""

import atexit
import sys
from types import TracebackType
from typing import TYPE_CHECKING, NoReturn

from rdzv import _native
from rdzv._arguments import to_reason
from rdzv._errors import describe

if TYPE_CHECKING:
    from typing_extensions import Self


def describe_failure(error: BaseException | None) -> bytes:
    """What other ranks are told of an exception; empty if it is a normal end."""
    if error is None or isinstance(error, GeneratorExit):
        return b""
    if isinstance(error, SystemExit) and not error.code:
        return b""
    return to_reason(describe(error))


class Resource:
    """Owns a handle of the extension."""

    _handle: _native.Handle

    @property
    def closed(self) -> bool:
        """Also true once its client has been closed, and in a forked child."""
        return _native.handle_is_closed(self._handle)

    def close(self) -> None:
        """Any thread may call, and more than once. Calls in progress raise Cancelled."""
        self._close(b"")

    def _close(self, reason: bytes) -> None:
        _native.handle_close(self._handle, reason)

    def __enter__(self) -> "Self":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._close(describe_failure(error))

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be copied: make one in each process")


@atexit.register
def _close_at_exit() -> None:
    # At a prompt, last_value is merely the last mistake.
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    _native.close_idle_handles(describe_failure(uncaught))
