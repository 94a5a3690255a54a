# SPDX-License-Identifier: MIT
"""The variables that the entry points set, and the address that two of them come from."""

import os

from rdzv import Client, Group, _launcher

LOOPBACK = "127.0.0.1"


class Exports:
    """Variables that each rendezvous sets anew, so that none is left over from the last one."""

    def __init__(self) -> None:
        self._changes: dict[str, tuple[str | None, str]] = {}

    def set(self, name: str, value: object) -> None:
        self._changes[name] = os.environ.get(name), str(value)
        os.environ[name] = str(value)

    def set_default(self, name: str, value: object) -> None:
        if not os.environ.get(name):
            self.set(name, value)

    def set_gloo_interface(self, master: str) -> None:
        if not os.environ.get("GLOO_SOCKET_IFNAME") and (name := _launcher.gloo_interface(master)):
            self.set("GLOO_SOCKET_IFNAME", name)

    def undo(self) -> None:
        """A value that the program has changed meanwhile stays."""
        for name, (before, ours) in self._changes.items():
            if os.environ.get(name) != ours:
                continue
            if before is None:
                del os.environ[name]
            else:
                os.environ[name] = before
        self._changes.clear()


def choose_master(
    client: Client, group: Group, timeout: float, local_addr: str | None = None
) -> str:
    """A round that gives every rank the address at which the others can reach rank 0.

    Rank 0 may reach the daemon on loopback or on a Unix socket, so its route to another rank comes
    first. Its own source serves when the others are on the daemon's host.
    """
    given = _launcher.resolve_beyond_loopback(local_addr) if local_addr else None
    offers = group.gather(given or _launcher.source(client) or "", timeout=timeout)
    master = given
    if offers and not master and group.node_count > 1:
        hosts = (offer.decode() for offer in [*offers[1:], offers[0]] if offer)
        master = next(filter(None, map(_launcher.route_towards, hosts)), None)
    return group.broadcast(master or LOOPBACK, timeout=timeout).decode()
