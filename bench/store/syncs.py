# SPDX-License-Identifier: MIT
"""What it costs to sync each write before its answer, beside no journal and beside Valkey."""

import contextlib
import socket
import struct
import threading
import time
from statistics import median

from driver import print_header, print_row, print_title, ratio, with_spread
from measure import in_turn, open_small_job, played
from servers import HANG_SECONDS, Server, Stores
from work import Entrant, Work

SLOW_SYNC_MS = 8
START_UP_TITLE = "sync: start-up, 1024 ranks"
ADD_TITLE = "sync: add, one request at a time, 64 clients"

# A request for a key that is absent, and its answer.
TORCH_GET = b"\x03" + struct.pack("<Q2s", 2, b"/n"), bytes(8)
VALKEY_GET = b"GET n\r\n", b"$-1\r\n"


def compare_start_up(stores: Stores, runs: int) -> None:
    entrants = [
        Entrant("no journal", stores.rdzvd, "native-start"),
        Entrant("journal", stores.rdzvd_with_journal, "native-start"),
        Entrant(
            f"journal, syncs of {SLOW_SYNC_MS} ms",
            stores.with_syncs_of(SLOW_SYNC_MS).rdzvd_with_journal,
            "native-start",
        ),
    ]
    work = Work(START_UP_TITLE, 1024, entrants)
    results = in_turn(stores, [(work, entrant) for entrant in entrants], runs)
    times = [[cost.elapsed_ms for cost in costs] for costs in results]

    print_title(START_UP_TITLE)
    print_header("rdzvd", "Elapsed, ms", "Ratio")
    for entrant, elapsed in zip(entrants, times, strict=True):
        print_row(entrant.name, with_spread(elapsed), f"{ratio(elapsed, times[0]):.2f}")


def open_reader(stores: Stores, server: Server) -> socket.socket:
    if server.native_port:
        return open_small_job(stores, server)
    return socket.create_connection(("127.0.0.1", server.port), HANG_SECONDS)


def read_times(stores: Stores, work: Work, entrant: Entrant) -> list[float]:
    """The milliseconds that each read of another job, or in Valkey of another key, took."""
    over = threading.Event()
    times: list[float] = []
    answers: set[bytes] = set()

    def keep_reading(connection: socket.socket, request: bytes) -> None:
        while not over.wait(0.001):
            started = time.perf_counter()
            connection.sendall(request)
            answers.add(connection.recv(64))
            times.append(1e3 * (time.perf_counter() - started))

    with contextlib.ExitStack() as stack:
        server = stack.enter_context(entrant.start())
        connection = stack.enter_context(open_reader(stores, server))
        request, answer = TORCH_GET if server.native_port else VALKEY_GET
        reader = threading.Thread(target=keep_reading, args=[connection, request], daemon=True)
        reader.start()
        stack.enter_context(played(stores, work, entrant.script, server))
        over.set()
        reader.join()
    if answers != {answer}:
        raise RuntimeError(f"the reader got {answers}")
    return sorted(times)


def compare_adds(stores: Stores, runs: int) -> None:
    print_title(ADD_TITLE)
    print_header("Syncs", "Server", "Adds a second", "Ratio", "Other reads, ms: median, p99")
    for name, disk, rounds in (
        ("the disk's own", stores, 500),
        (f"{SLOW_SYNC_MS} ms", stores.with_syncs_of(SLOW_SYNC_MS), 200),
    ):
        entrants = [
            Entrant("rdzvd", disk.rdzvd_with_journal, "native-add"),
            Entrant("Valkey, appendfsync always", disk.valkey_with_journal, "valkey-add"),
        ]
        work = Work(ADD_TITLE, 64, entrants, rounds=rounds)
        results = in_turn(stores, [(work, entrant) for entrant in entrants], runs)
        rates = [[1000 * work.units / cost.elapsed_ms for cost in costs] for costs in results]
        for entrant, rate in zip(entrants, rates, strict=True):
            reads = read_times(stores, work, entrant)
            cells = with_spread(rate), f"{ratio(rate, rates[-1]):.2f}"
            waits = f"{median(reads):.2f}, {reads[len(reads) * 99 // 100]:.2f}"
            print_row(name, entrant.name, *cells, waits)
