# SPDX-License-Identifier: MIT
"""What relays save the daemon, beside PyTorch's server or direct clients, and what they cost."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import mean, median

from driver import print_header, print_row, ratio, rounded, with_spread
from measure import Cost, cpu_ratio, in_turn, playing
from servers import Starter, Stores
from work import LIBRARY_ADD, START_UP, Entrant, Work

RANKS_PER_NODE = 8  # As in player.h.
IDLE_RANKS = 4096
GATHERING_RANKS = 2048
LARGE_JOB = 16384
HUGE_JOB = 100_000
# The heartbeats of one default peer-timeout, in which each rank's timer in the daemon fires once.
INTERVALS = 6


@dataclass(frozen=True)
class Table:
    title: str
    connections: int
    """The most that one process holds."""
    print: Callable[[Stores, int], None]


def plain_and_tls(stores: Stores) -> dict[str, Starter]:
    return {"": stores.rdzvd, ", TLS": stores.rdzvd_with_tls}


def real(stores: Stores, ranks: int, script: str) -> list[Entrant]:
    nodes = ranks // RANKS_PER_NODE
    return [
        Entrant(f"real relays{suffix}", partial(stores.behind_relays, start, nodes), script)
        for suffix, start in plain_and_tls(stores).items()
    ]


def simulated(stores: Stores, script: str) -> list[Entrant]:
    return [
        Entrant(f"simulated relays{suffix}", partial(stores.behind_simulated_relays, start), script)
        for suffix, start in plain_and_tls(stores).items()
    ]


def relay_cells(costs: list[Cost]) -> tuple[str, str]:
    if not costs[0].relay_memory:
        return "", ""
    mebibytes = median(cost.relay_memory for cost in costs) / 2**20
    return rounded(median(cost.relay_cpu_us for cost in costs)), f"{mebibytes:.1f}"


def compare(stores: Stores, runs: int, *works: Work) -> list[list[Cost]]:
    """Prints each entrant's cost for a rank, beside that of the first."""
    pairs = [(work, entrant) for work in works for entrant in work.entrants]
    results = in_turn(stores, pairs, runs)

    columns = "Ranks", "CPU a rank, µs", "Times cheaper", "Bytes a rank", "Elapsed, ms"
    print_header("Route", *columns, "Journal, kB", "Relay: CPU a rank, µs", "Relay: MiB")
    for (work, entrant), costs in zip(pairs, results, strict=True):
        journal_bytes = max(cost.journal_bytes for cost in costs)
        print_row(
            entrant.name,
            f"{work.clients:,}",
            with_spread(cost.cpu_us for cost in costs),
            rounded(cpu_ratio(results[0], costs)),
            f"{median(cost.memory for cost in costs):,.0f}",
            f"{median(cost.elapsed_ms for cost in costs):,.0f}",
            f"{journal_bytes / 1000:,.0f}" if journal_bytes else "",
            *relay_cells(costs),
        )
    return results


def start_ups(stores: Stores) -> list[Work]:
    peer = Entrant("PyTorch", stores.pytorch, "torch-storm")
    simulations = simulated(stores, "native-start")
    return [
        Work(START_UP, LARGE_JOB, [peer, *real(stores, LARGE_JOB, "native-start"), *simulations]),
        Work(START_UP, HUGE_JOB, simulations),
    ]


def compare_start_up(stores: Stores, runs: int) -> None:
    _, *large, huge, huge_tls = compare(stores, runs, *start_ups(stores))

    print()
    print_header(
        f"A rank of {HUGE_JOB:,} costs this many times one of {LARGE_JOB:,}", "Plain", "TLS"
    )
    for name, (plain, tls) in (("behind real relays", large[:2]), ("simulated", large[2:])):
        print_row(name, rounded(cpu_ratio(huge, plain)), rounded(cpu_ratio(huge_tls, tls)))


def all_gather(stores: Stores) -> Work:
    def for_pytorch(name: str, start: Starter, relays: int) -> Entrant:
        behind = partial(stores.behind_relays, start, relays, torch=True)
        return Entrant(f"PyTorch's protocol, {name}", behind, "torch-all-gather")

    nodes = GATHERING_RANKS // RANKS_PER_NODE
    secure = partial(stores.rdzvd_with_tls, journal=True)
    entrants = [
        Entrant("PyTorch", stores.pytorch, "torch-all-gather"),
        *real(stores, GATHERING_RANKS, "native-all-gather"),
        *simulated(stores, "native-all-gather"),
        for_pytorch("each-node", stores.rdzvd, nodes),
        for_pytorch("each-node, journal", stores.rdzvd_with_journal, nodes),
        for_pytorch("each-node, journal, TLS", secure, nodes),
        for_pytorch("first-node, journal", stores.rdzvd_with_journal, 1),
        for_pytorch("first-node, journal, TLS", secure, 1),
    ]
    return Work("all-gather", GATHERING_RANKS, entrants)


def compare_all_gather(stores: Stores, runs: int) -> None:
    compare(stores, runs, all_gather(stores))


def idling(stores: Stores) -> Work:
    peer = Entrant("direct, TLS", stores.rdzvd_with_tls, "native-add")
    return Work("idle", IDLE_RANKS, [peer, *real(stores, IDLE_RANKS, "native-add")], rounds=0)


def compare_idling(stores: Stores, runs: int) -> None:
    compare(stores, runs, idling(stores))


def heartbeats(stores: Stores) -> list[Work]:
    floor = Entrant("bare epoll, one message a node", stores.echo, "echo-heartbeats")
    return [
        Work("heartbeats", HUGE_JOB // RANKS_PER_NODE, [floor], rounds=INTERVALS),
        Work("heartbeats", HUGE_JOB, simulated(stores, "native-heartbeats"), rounds=INTERVALS),
    ]


def heartbeat_shares(stores: Stores, work: Work, entrant: Entrant) -> list[float]:
    """The server's per cent of a core in each interval, after the job has started."""
    shares = []
    with entrant.start() as server, playing(stores, work, entrant.script, server) as wait_for_part:
        wait_for_part()
        for _ in range(work.rounds):
            cpu = server.cpu_seconds()
            seconds = wait_for_part() / 1000
            shares.append(100 * (server.cpu_seconds() - cpu) / seconds)
    return shares


def measure_heartbeats(stores: Stores, _runs: int) -> None:
    """One run, since it lasts a minute. Its intervals give the spread."""
    pairs = [(work, entrant) for work in heartbeats(stores) for entrant in work.entrants]
    results = [heartbeat_shares(stores, *pair) for pair in pairs]

    print_header("Route", "Of a core, %: mean", "Least and most of an interval", "Ratio")
    for (_, entrant), shares in zip(pairs, results, strict=True):
        cells = f"{mean(shares):.2f}", f"{min(shares):.2f}–{max(shares):.2f}"
        print_row(entrant.name, *cells, rounded(mean(shares) / mean(results[0])))


def single_requests(stores: Stores) -> list[Work]:
    """Each has a direct client, and then the same through a relay."""

    def pair(name: str, script: str, direct: Starter, behind: Starter) -> Work:
        client = Entrant("direct", direct, script)
        relayed = partial(stores.behind_relays, behind, 1, torch=script != LIBRARY_ADD)
        return Work(name, 1, [client, replace(client, name="relay", start=relayed)], rounds=10_000)

    return [
        pair("librdzv", LIBRARY_ADD, stores.rdzvd, stores.rdzvd),
        pair("librdzv, TLS", LIBRARY_ADD, stores.rdzvd_with_tls, stores.rdzvd_with_tls),
        pair("PyTorch's protocol", "torch-add", stores.rdzvd_for_pytorch, stores.rdzvd),
        pair(
            "PyTorch's protocol, TLS from the relay on",
            "torch-add",
            stores.rdzvd_for_pytorch,
            stores.rdzvd_with_tls,
        ),
    ]


def compare_single_requests(stores: Stores, runs: int) -> None:
    columns = "Direct, µs", "Through a relay", "Ratio", "Relay: CPU a request, µs", "Relay: MiB"
    print_header("Client", *columns)
    for work in single_requests(stores):
        results = in_turn(stores, [(work, entrant) for entrant in work.entrants], runs)
        direct, relayed = (
            [1000 * cost.elapsed_ms / work.units for cost in costs] for costs in results
        )
        times = with_spread(direct), with_spread(relayed), rounded(ratio(relayed, direct))
        print_row(work.name, *times, *relay_cells(results[1]))


RELAY_TABLES = [
    Table(f"relays: {START_UP}", LARGE_JOB, compare_start_up),
    Table("relays: all-gather of 128 B", GATHERING_RANKS, compare_all_gather),
    Table("relays: connect and stay idle", IDLE_RANKS, compare_idling),
    Table("relays: add, a single request", 1, compare_single_requests),
    Table(
        f"relays: heartbeats of {HUGE_JOB} ranks", HUGE_JOB // RANKS_PER_NODE, measure_heartbeats
    ),
]
