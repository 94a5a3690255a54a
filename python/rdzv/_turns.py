# SPDX-License-Identifier: MIT
"""Keeps the ranks in step when a call ends before it has reached the library.

Ranks' calls are matched by their order. Had a rank simply skipped one, the others would wait for it,
and then pair their call with its next one.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from rdzv import _native
from rdzv._errors import Error

_Method = TypeVar("_Method", bound=Callable[..., Any])


def takes_turn(name: str) -> Callable[[_Method], _Method]:
    """For a method whose object has `_handle`, and `_refuse` to fail the call on all ranks."""

    def decorate(method: _Method) -> _Method:
        @functools.wraps(method)
        def call(self: Any, /, *arguments: Any, **options: Any) -> Any:
            turns = _native.handle_turns(self._handle)
            try:
                return method(self, *arguments, **options)
            except BaseException as error:
                if _native.handle_turns(self._handle) == turns:
                    with contextlib.suppress(Error):
                        self._refuse(name, error)
                raise

        return cast(_Method, call)

    return decorate
