# SPDX-License-Identifier: MIT
"""The client: keys, queues, and joining groups."""

import os
from collections.abc import Iterable, Mapping

from rdzv import _native
from rdzv._arguments import (
    INT64_MAX,
    Data,
    Seconds,
    to_bytes,
    to_int,
    to_keys,
    to_milliseconds,
    to_text,
    wrong_type,
)
from rdzv._errors import InvalidArgument, NotFound
from rdzv._group import Group
from rdzv._resource import Resource
from rdzv._server import by_endpoint

_ANY_RANK = -1


def _handle_of(group: Group | None) -> _native.Handle | None:
    if group is not None and not isinstance(group, Group):
        raise wrong_type("group", group, "a Group")
    return None if group is None else group._handle


class Client(Resource):
    """A session with the daemon, which threads may share. The first call connects.

    It reconnects unaided, and the daemon applies each request exactly once. An argument that is
    left out comes from its variable: RDZV_ENDPOINT, RDZV_JOB, RDZV_TOKEN, RDZV_TOKEN_FILE,
    RDZV_RELAY, RDZV_TIMEOUT or RDZV_PEER_TIMEOUT. Keys and values are bytes; text is sent as UTF-8.
    Closing it closes its groups and communicators.
    """

    endpoint: str
    job: str

    def __init__(
        self,
        endpoint: str | None = None,
        *,
        job: str | None = None,
        token: str | None = None,
        token_file: str | os.PathLike[str] | None = None,
        relay: str | None = None,
        timeout: Seconds = None,
        peer_timeout: Seconds = None,
    ) -> None:
        if isinstance(token_file, os.PathLike):
            token_file = os.fspath(token_file)
        self._handle, found_endpoint, found_job = _native.client_new(
            to_text("endpoint", endpoint),
            to_text("job", job),
            to_text("token", token),
            to_text("token_file", token_file),
            to_text("relay", relay),
            to_milliseconds(timeout),
            to_milliseconds(peer_timeout, "peer_timeout"),
        )
        self.endpoint, self.job = os.fsdecode(found_endpoint), os.fsdecode(found_job)
        if (server := by_endpoint.get(self.endpoint)) and not server.closed:
            _native.client_depend_on(self._handle, server._handle)

    def __repr__(self) -> str:
        return f"<rdzv.Client of job {self.job!r} at {self.endpoint}>"

    def connect(self) -> None:
        """Connect now, waiting for a daemon that has not started yet."""
        _native.client_connect(self._handle)

    def set(self, key: Data, value: Data) -> None:
        """Returns once the daemon has stored the value."""
        _native.client_set(self._handle, to_bytes("the key", key), to_bytes("the value", value))

    def get(
        self, key: Data, *, wait: bool = False, timeout: Seconds = None, group: Group | None = None
    ) -> bytes:
        """Read a key, or raise NotFound. A `timeout` or a `group` implies `wait`.

        With a `group`, the wait fails as soon as that group loses a rank.
        """
        key = to_bytes("the key", key)
        if not wait and timeout is None and group is None:
            return _native.client_get(self._handle, key)
        return _native.client_get_wait(
            self._handle, key, _handle_of(group), to_milliseconds(timeout)
        )

    def add(self, key: Data, delta: int = 1) -> int:
        """Add to a counter, which is decimal text, and return the sum. An absent key is 0."""
        delta = to_int("delta", delta, -INT64_MAX - 1, INT64_MAX)
        return _native.client_add(self._handle, to_bytes("the key", key), delta)

    def wait(
        self, keys: Data | Iterable[Data], *, timeout: Seconds = None, group: Group | None = None
    ) -> None:
        """Wait until each key has been seen with a value, or as a queue with an item."""
        _native.client_wait(
            self._handle, to_keys(keys), _handle_of(group), to_milliseconds(timeout)
        )

    def check(self, keys: Data | Iterable[Data]) -> bool:
        """Whether `wait` would return at once."""
        return _native.client_check(self._handle, to_keys(keys))

    def delete(self, key: Data) -> bool:
        """Remove a key, and return whether it was there. A queue of the same name stays."""
        try:
            _native.client_delete(self._handle, to_bytes("the key", key))
        except NotFound:
            return False
        return True

    def append(self, key: Data, value: Data) -> None:
        """Extend a value, or create it."""
        _native.client_append(self._handle, to_bytes("the key", key), to_bytes("the value", value))

    def compare_set(self, key: Data, expected: Data | None, desired: Data) -> bool:
        """Store `desired` if the key holds `expected`, or for None is absent. True if it did."""
        return _native.client_compare_set(
            self._handle,
            to_bytes("the key", key),
            None if expected is None else to_bytes("expected", expected),
            to_bytes("desired", desired),
        )

    def multi_get(self, keys: Iterable[Data]) -> list[bytes | None]:
        """Read several keys at one instant. An absent one gives None."""
        return _native.client_multi_get(self._handle, to_keys(keys)) or []

    def multi_set(self, items: Mapping[str, Data] | Mapping[bytes, Data]) -> None:
        """Set all of the keys, or none."""
        if not isinstance(items, Mapping):
            raise wrong_type("items", items, "a dict")
        pairs = [(to_bytes("a key", key), to_bytes("a value", v)) for key, v in items.items()]
        _native.client_multi_set(self._handle, tuple(pair[i] for i in (0, 1) for pair in pairs))

    def list_keys(self, prefix: Data = b"") -> list[bytes]:
        """The keys that begin with `prefix`, sorted."""
        return _native.client_list_keys(self._handle, to_bytes("the prefix", prefix)) or []

    def push(self, queue: Data, item: Data) -> None:
        """Add an item at the tail of a first-in, first-out queue."""
        _native.client_push(self._handle, to_bytes("the queue", queue), to_bytes("the item", item))

    def pop(
        self,
        queue: Data,
        *,
        wait: bool = False,
        timeout: Seconds = None,
        group: Group | None = None,
    ) -> bytes:
        """Take the oldest item, or raise NotFound. It waits as `get` does."""
        queue = to_bytes("the queue", queue)
        if not wait and timeout is None and group is None:
            return _native.client_pop(self._handle, queue)
        return _native.client_pop_wait(
            self._handle, queue, _handle_of(group), to_milliseconds(timeout)
        )

    def queue_length(self, queue: Data) -> int:
        return _native.client_queue_length(self._handle, to_bytes("the queue", queue))

    def join(
        self,
        name: str = "world",
        *,
        rank: int | None = None,
        size: int | None = None,
        attempt: str | None = None,
        node: str | None = None,
        timeout: Seconds = None,
        peer_timeout: Seconds = None,
        resume_grace: Seconds = None,
    ) -> Group:
        """Join a group, and wait until all its ranks have. A Timeout has the missing ones.

        The rank and the size come from the launcher's variables. Given only `size`, the daemon
        numbers the ranks, node by node.
        """
        if size is None and rank is not None:
            raise InvalidArgument(f"rank={rank} needs a size as well")
        if size is None:
            place = 0, 0
        else:
            size = to_int("size", size, 1)
            place = _ANY_RANK if rank is None else to_int("rank", rank, 0, size - 1), size
        handle = _native.group_join(
            self._handle,
            to_text("name", name),
            to_text("attempt", attempt),
            to_text("node", node),
            *place,
            to_milliseconds(timeout),
            to_milliseconds(peer_timeout, "peer_timeout"),
            to_milliseconds(resume_grace, "resume_grace"),
        )
        return Group(handle)
