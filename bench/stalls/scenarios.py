# SPDX-License-Identifier: MIT
"""The costly things that one job can do. Each prepares, and then acts while another job watches."""

import contextlib
import random
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from bystander import Stall, bystander
from clients import (
    HANG_SECONDS,
    NEVER,
    TIMEOUT,
    Client,
    Op,
    TorchClient,
    TorchOp,
    listed,
    require,
    sized,
    torch_request,
    u64,
)
from store.servers import Server

JOB = b"big"
MANY_KEYS = 3_000_000
REQUEST_KEYS = 131_072
MANY_GROUPS = 100_000
MANY_WAITS = 8
GROUP_FAILED_EVENT = 3


@dataclass
class Trial:
    server: Server
    stalls: list[Stall] = field(default_factory=list)
    resident_before: int = 0

    def client(self, job: bytes = JOB) -> Client:
        return Client(self.server.port, job)

    def admin(self) -> Client:
        return Client(self.server.port)

    def torch_client(self) -> TorchClient:
        job = self.admin().ask(Op.JOB_CREATE, sized(JOB) + listed([b"torch=yes"]))
        return TorchClient(int(job["env"]["MASTER_PORT"]))

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """The block, and whatever work it leaves the daemon with."""
        self.resident_before = self.server.memory("VmRSS")
        with bystander(self.server, self.stalls):
            yield
            self.await_rest()

    def await_rest(self) -> None:
        """The daemon keeps freed memory for a second, so a shorter lull would prove nothing."""
        lull_seconds = 1.5
        for _ in range(int(HANG_SECONDS / lull_seconds)):
            cpu = self.server.cpu_seconds()
            time.sleep(lull_seconds)
            if self.server.cpu_seconds() - cpu < lull_seconds / 15:
                return
        raise RuntimeError("the daemon stays busy")


def keys(count: int, prefix: bytes = b"key/", first: int = 0) -> list[bytes]:
    return [b"%s%d" % (prefix, number) for number in range(first, first + count)]


def paired(names: Sequence[bytes], value: bytes = b"v") -> list[bytes]:
    return [item for name in names for item in (name, value)]


def fill(trial: Trial, value: bytes = b"v", prefix: bytes = b"key/") -> None:
    client, batch = trial.client(), 20_000
    for first in range(0, MANY_KEYS, batch):
        client.call(Op.MULTI_SET, listed(paired(keys(batch, prefix, first), value)))
    client.close()


def end_many_keys(op: Op, trial: Trial, value: bytes = b"v") -> None:
    admin = trial.admin()
    fill(trial, value)
    with trial.watched():
        admin.call(op, sized(JOB))
    require(admin.ask(Op.STATUS)["memory"] < 2**20, "the keys were not freed")


def delete_many_keys(trial: Trial) -> None:
    client, requests = trial.client(), [sized(key) for key in keys(MANY_KEYS)]
    fill(trial)
    with trial.watched():
        client.pipeline(Op.DELETE, requests)


def torch_next_run(trial: Trial) -> None:
    fill(trial, prefix=b"default_pg/")
    rank = trial.torch_client()
    with trial.watched():
        rank.call(torch_request(TorchOp.CHECK, [b"/default_pg/0"]), b"\1")


def set_and_read(trial: Trial) -> None:
    client, names = trial.client(), keys(REQUEST_KEYS, b"new/")
    pairs, all_names = listed(paired(names)), listed(names)
    with trial.watched():
        client.call(Op.MULTI_SET, pairs)
        require(client.call(Op.CHECK, all_names).number == 1, "to the check")
        client.call(Op.WAIT, u64(NEVER, 0) + all_names)
        require(client.call(Op.MULTI_GET, all_names).body == sized(b"v") * len(names), "values")
        client.call(Op.MULTI_SET, pairs)


def read_and_overwrite_at_random(trial: Trial) -> None:
    fill(trial)
    client, all_names = trial.client(), keys(MANY_KEYS)
    read, written = (random.Random(seed).sample(all_names, REQUEST_KEYS) for seed in (1, 2))
    names, pairs = listed(read), listed(paired(written, b"w"))
    with trial.watched():
        require(client.call(Op.MULTI_GET, names).body == sized(b"v") * REQUEST_KEYS, "values")
        client.call(Op.MULTI_SET, pairs)


def wait_and_wake(trial: Trial) -> None:
    waiter, writer, names = trial.client(), trial.client(), keys(REQUEST_KEYS, b"new/")
    wait, pairs = u64(NEVER, 0) + listed(names), listed(paired(names))
    with trial.watched():
        waiter.send(Op.WAIT, wait)
        waiter.catch_up()
        writer.call(Op.MULTI_SET, pairs)
        waiter.receive()


def many_waits(timeout_ms: int) -> list[bytes]:
    prefixes = keys(MANY_WAITS, b"")
    return [u64(timeout_ms, 0) + listed(keys(REQUEST_KEYS, each + b"/")) for each in prefixes]


def wait_and_time_out(trial: Trial) -> None:
    client, waits = trial.client(), many_waits(timeout_ms=1000)
    with trial.watched():
        for wait in waits:
            client.send(Op.WAIT, wait)
        for _ in range(MANY_WAITS):
            client.receive(TIMEOUT)


def destroy_waits(trial: Trial) -> None:
    client, admin = trial.client(), trial.admin()
    client.send(Op.WAIT, *many_waits(NEVER))
    client.catch_up()
    with trial.watched():
        admin.call(Op.JOB_DESTROY, sized(JOB))


def torch_set_and_read(trial: Trial) -> None:
    client, names = trial.torch_client(), keys(REQUEST_KEYS, b"/new/")
    multi_set = torch_request(TorchOp.MULTI_SET, paired(names))
    check, wait, multi_get = (
        torch_request(op, names) for op in (TorchOp.CHECK, TorchOp.WAIT, TorchOp.MULTI_GET)
    )
    with trial.watched():
        client.call(multi_set + check, b"\0")
        client.call(wait, b"\0")
        for _ in range(3):  # A repeated answer is put together in another way.
            client.call(multi_get, (u64(1) + b"v") * len(names))


def torch_wait_and_wake(trial: Trial) -> None:
    waiter, writer, names = trial.torch_client(), trial.torch_client(), keys(REQUEST_KEYS, b"/new/")
    wait, nothing = torch_request(TorchOp.WAIT, names), torch_request(TorchOp.CHECK, [])
    multi_set = torch_request(TorchOp.MULTI_SET, paired(names))
    with trial.watched():
        waiter.call(wait + bytes([TorchOp.CANCEL_WAIT]), b"\1")
        waiter.call(wait + nothing, b"\0")
        writer.call(multi_set + nothing, b"\0")
        require(waiter.read(1) == b"\0", "to the wait")


def among_many_keys(scenario: Callable[[Trial], None], trial: Trial) -> None:
    fill(trial)
    scenario(trial)


def join(name: bytes, rank: int, size: int) -> bytes:
    place = struct.pack("<iI", rank, size)
    return u64(NEVER) + sized(name) + sized(b"") + sized(b"node") + place + u64(0, 0)


def announce_huge_groups(trial: Trial) -> None:
    client, admin = trial.client(), trial.admin()
    with trial.watched():
        client.send(Op.JOIN, *(join(name, 0, 1_000_000) for name in keys(100)))
        client.catch_up()
        report = admin.ask(Op.JOB_SHOW, sized(JOB))
        require(len(report["groups"]) + report["groups_omitted"] == 100, "to job show")


def form_many_groups(trial: Trial) -> tuple[Client, Client]:
    first, second = trial.client(), trial.client()
    for start in range(0, MANY_GROUPS, 1000):
        names = keys(1000, first=start)
        first.send(Op.JOIN, *(join(name, 0, 2) for name in names))
        second.pipeline(Op.JOIN, [join(name, 1, 2) for name in names])
        for _ in names:
            first.receive()
    return first, second


def end_member_of_many_groups(trial: Trial, says_bye: bool) -> None:
    victim, survivor = form_many_groups(trial)
    with trial.watched():
        if says_bye:
            victim.send(Op.BYE, b"")
        victim.close()
        for _ in range(MANY_GROUPS):
            survivor.receive(None, GROUP_FAILED_EVENT)


def destroy_many_groups(trial: Trial) -> None:
    admin, members = trial.admin(), form_many_groups(trial)
    with trial.watched():
        admin.call(Op.JOB_DESTROY, sized(JOB))
    for member in members:
        member.close()


@dataclass(frozen=True)
class Scenario:
    title: str
    play: Callable[[Trial], None]
    embedded: bool = False


destroy_many_keys = partial(end_many_keys, Op.JOB_DESTROY)
KEY_LIST_SCENARIOS = [
    Scenario("131,072 keys: multi-set, check, wait, multi-get", set_and_read),
    Scenario("131,072 keys: a wait, and the multi-set that wakes it", wait_and_wake),
    Scenario("131,072 keys: 8 waits time out", wait_and_time_out),
    Scenario("131,072 keys: a job with 8 waits is destroyed", destroy_waits),
    Scenario("131,072 keys, PyTorch: multi-set, check, wait, multi-get", torch_set_and_read),
    Scenario("131,072 keys, PyTorch: a wait is cancelled, and one woken", torch_wait_and_wake),
]
SCENARIOS = [
    Scenario("3 million keys: destroy", destroy_many_keys),
    Scenario("3 million keys: destroy, embedded", destroy_many_keys, embedded=True),
    Scenario("3 million keys: destroy, 1 KiB each", partial(destroy_many_keys, value=bytes(1024))),
    Scenario("3 million keys: reset", partial(end_many_keys, Op.JOB_RESET)),
    Scenario("3 million keys: delete each", delete_many_keys),
    Scenario("3 million keys: the next PyTorch run deletes them", torch_next_run),
    *KEY_LIST_SCENARIOS,
    *(
        Scenario(f"{each.title}, among 3 million", partial(among_many_keys, each.play))
        for each in KEY_LIST_SCENARIOS[:2]
    ),
    Scenario("131,072 keys: get and set, at random among 3 million", read_and_overwrite_at_random),
    Scenario("groups: 100 joins of a million ranks, then job show", announce_huge_groups),
    Scenario(
        "groups: a client in 100,000 dies", partial(end_member_of_many_groups, says_bye=False)
    ),
    Scenario(
        "groups: a client in 100,000 quits", partial(end_member_of_many_groups, says_bye=True)
    ),
    Scenario("groups: a job with 100,000 is destroyed", destroy_many_groups),
]
