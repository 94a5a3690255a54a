# SPDX-License-Identifier: MIT
"""What is measured: each table's work, and the servers that do it. Scripts are those of load.c."""

from dataclasses import dataclass, replace
from functools import partial

from servers import Starter, Stores

START_UP = "join, broadcast and barrier"
LIBRARY_ADD = "library-add"  # Not a script of load.c: requests.c plays it, with librdzv.


@dataclass(frozen=True)
class Entrant:
    name: str
    start: Starter
    script: str


@dataclass(frozen=True)
class Work:
    name: str
    clients: int
    entrants: list[Entrant]
    rounds: int = 1
    depth: int = 1

    @property
    def title(self) -> str:
        return f"{self.name}, {self.clients} clients"

    @property
    def units(self) -> int:
        """Requests for an add, what grows for a growth check, and clients otherwise."""
        return self.clients * max(self.rounds, 1) * self.depth


def start_up(stores: Stores, ranks: int) -> Work:
    entrants = [
        Entrant("rdzvd", stores.rdzvd, "native-start"),
        Entrant("rdzvd, TLS", stores.rdzvd_with_tls, "native-start"),
        Entrant("bare epoll, in rounds", partial(stores.echo, ranks), "echo-start"),
        Entrant("bare epoll", stores.echo, "echo-start"),
        Entrant("PyTorch", stores.pytorch, "torch-storm"),
    ]
    return Work(START_UP, ranks, entrants)


def comparisons(stores: Stores) -> list[Work]:
    native_adder = Entrant("rdzvd", stores.rdzvd, "native-add")
    torch_adders = [
        Entrant("rdzvd, PyTorch port", stores.rdzvd_for_pytorch, "torch-add"),
        Entrant("PyTorch", stores.pytorch, "torch-add"),
    ]
    adders = [
        native_adder,
        Entrant(
            "rdzvd, journal, sync = interval",
            partial(stores.rdzvd_with_journal, "--sync=interval"),
            "native-add",
        ),
        *torch_adders,
        Entrant("Valkey", stores.valkey, "valkey-add"),
        Entrant("bare epoll", stores.echo, "echo-add"),
    ]
    stormers = [
        *(replace(each, script="torch-storm") for each in torch_adders),
        Entrant("bare epoll", stores.echo, "echo-storm"),
    ]
    gatherers = [
        Entrant("rdzvd", stores.rdzvd, "native-all-gather"),
        Entrant("rdzvd, TLS", stores.rdzvd_with_tls, "native-all-gather"),
        *(replace(each, script="torch-all-gather") for each in torch_adders),
    ]
    idlers = [native_adder, Entrant("rdzvd, TLS", stores.rdzvd_with_tls, "native-add")]
    return [
        Work("add, one request at a time", 64, adders, rounds=1000),
        Work("add, 64 requests a write", 16, adders, rounds=400, depth=64),
        Work("connect and stay idle", 4096, idlers + torch_adders, rounds=0),
        Work("storm", 10000, stormers),
        Work("all-gather of 128 B", 2048, gatherers),
        *(start_up(stores, ranks) for ranks in (1024, 4096, 16384)),
    ]


def growth_checks(stores: Stores) -> list[tuple[Work, Work]]:
    """Each work beside ten times as much."""

    def deep(name: str, script: str, depth: int) -> tuple[Work, Work]:
        work = Work(name, 1, [Entrant("rdzvd", stores.rdzvd, script)], depth=depth)
        return work, replace(work, depth=10 * depth)

    jobs = Work("jobs", 1000, [Entrant("rdzvd", stores.rdzvd, "native-jobs")])
    return [
        deep("keys", "native-keys", 100_000),
        deep("waiters", "native-waiters", 10_000),
        (jobs, replace(jobs, clients=10 * jobs.clients)),
        deep("bytes in a value", "native-value", 6_000_000),
    ]
