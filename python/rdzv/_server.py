# SPDX-License-Identifier: MIT
"""The daemon, on a thread of this program."""

import os
import weakref
from collections.abc import Iterator, Sequence
from datetime import timedelta

from rdzv import _native
from rdzv._arguments import to_milliseconds, wrong_type
from rdzv._resource import Resource

_Value = str | float | timedelta | os.PathLike[str]
_Setting = _Value | Sequence[_Value] | None

by_endpoint: "weakref.WeakValueDictionary[str, Server]" = weakref.WeakValueDictionary()


def _spell(name: str, setting: _Setting) -> Iterator[bytes]:
    if isinstance(setting, bool):
        yield b"yes" if setting else b"no"
    elif isinstance(setting, str | os.PathLike):
        yield os.fsencode(setting)
    elif isinstance(setting, timedelta):
        yield f"{to_milliseconds(setting, name)}ms".encode()
    elif isinstance(setting, int | float):
        yield str(setting).encode()
    elif isinstance(setting, list | tuple):
        for item in setting:
            yield from _spell(name, item)
    elif setting is not None:
        raise wrong_type(name, setting, "text, a number, a path or a list")


class Server(Resource):
    """Listens as soon as it is made, by default on a free port of loopback.

    The settings are those of rdzvd, with `_` for `-`, as in `peer_timeout="10s"`. Without
    `key_file` or `insecure`, it admits only this program's user and root.
    """

    endpoints: list[str]
    """The address of each listener, with the real port in place of 0."""

    def __init__(self, listen: str | Sequence[str] = "127.0.0.1:0", **settings: _Setting) -> None:
        settings["listen"] = listen
        pairs = [
            (name.replace("_", "-"), value)
            for name, setting in settings.items()
            for value in _spell(name, setting)
        ]
        self._handle, self.endpoints = _native.server_start(tuple(pairs))
        by_endpoint.update(dict.fromkeys(self.endpoints, self))

    @property
    def endpoint(self) -> str:
        """The first of them."""
        return self.endpoints[0]

    def __repr__(self) -> str:
        return f"<rdzv.Server at {', '.join(self.endpoints)}>"
