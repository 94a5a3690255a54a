# SPDX-License-Identifier: MIT
"""Checks arguments, and converts them to what the extension takes."""

import math
import operator
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

from rdzv._errors import InvalidArgument, InvalidType

Data = str | bytes | bytearray | memoryview
Seconds = float | timedelta | None

INT_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1

_DEFAULT_TIMEOUT, _FOREVER = 0, -1


def wrong_type(name: str, value: object, expected: str) -> InvalidType:
    return InvalidType(f"{name} must be {expected}, not {type(value).__name__}")


def to_bytes(name: str, value: Data) -> bytes:
    if type(value) is bytes:
        return value
    try:
        return value.encode() if isinstance(value, str) else memoryview(value).tobytes()
    except UnicodeEncodeError as error:
        raise InvalidArgument(f"{name} is not valid text: {error}") from None
    except TypeError:
        raise wrong_type(name, value, "str or bytes") from None


def to_text(name: str, value: str | None) -> str | None:
    if value is not None and not isinstance(value, str):
        raise wrong_type(name, value, "str")
    if value and b"\0" in to_bytes(name, value):
        raise InvalidArgument(f"{name} has a NUL character")
    return value


def to_keys(keys: Data | Iterable[Data]) -> tuple[bytes, ...]:
    """One key counts as a list of one, and never as a list of its characters."""
    if isinstance(keys, (str, bytes, bytearray, memoryview)):
        return (to_bytes("the key", keys),)
    return tuple(to_bytes("a key", key) for key in to_list("keys", keys))


def to_list(name: str, items: Iterable[Any]) -> list[Any]:
    """The items of a list, of any other iterable, or of a tensor wherever it lies."""
    try:
        return list(items.tolist() if hasattr(items, "tolist") else items)
    except TypeError:
        raise wrong_type(name, items, "a list") from None


def to_reason(reason: object) -> bytes:
    """Any text at all, since a reason must never fail the call that gives it."""
    return str(reason).replace("\0", "\\x00").encode(errors="backslashreplace")


def to_int(name: str, value: Any, lowest: int = 0, highest: int = INT_MAX) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise wrong_type(name, value, "an integer") from None
    if not lowest <= number <= highest:
        raise InvalidArgument(f"{name} is {number}, but must be from {lowest} to {highest}")
    return number


def to_choice(name: str, value: object, choices: Sequence[str]) -> int:
    """The position of `value`, which is its number in the C enum."""
    if not isinstance(value, str) or value not in choices:
        raise InvalidArgument(f"{name} is {value!r}, but must be one of {', '.join(choices)}")
    return choices.index(value)


def to_milliseconds(seconds: Seconds, name: str = "timeout") -> int:
    """In C, 0 selects the default, so the shortest timeout is 1 ms."""
    if seconds is None:
        return _DEFAULT_TIMEOUT
    if isinstance(seconds, timedelta):
        seconds = seconds.total_seconds()
    try:
        if math.isnan(seconds) or seconds < 0:
            raise InvalidArgument(f"{name} is {seconds}: give seconds, or math.inf for no limit")
    except TypeError:
        raise wrong_type(name, seconds, "seconds or a timedelta") from None
    milliseconds = round(float(seconds) * 1000, 6)
    return max(math.ceil(milliseconds), 1) if milliseconds < INT64_MAX else _FOREVER
