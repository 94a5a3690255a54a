# SPDX-License-Identifier: MIT
"""Plays one work against one fresh server, and says what it cost."""

import contextlib
import os
import re
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from driver import ratio
from servers import HANG_SECONDS, LOAD_CORE, Server, Stores, on_core
from work import LIBRARY_ADD, Entrant, Work

TORCH_GREETING = bytes.fromhex("00cef7853c")
TORCH_ADD = b"\x04" + struct.pack("<Q2sq", 2, b"/n", 1)


@dataclass(frozen=True)
class Cost:
    cpu_us: float  # The server's, for each unit of work.
    memory: float  # The bytes that its peak grew by, for each client.
    elapsed_ms: int  # From the first connect to the last reply.
    journal_bytes: int
    relay_cpu_us: float  # That of all real relays, for each unit of work.
    relay_memory: int  # The highest peak among them, with the libraries' pages.


def cpu_ratio(costs: list[Cost], others: list[Cost]) -> float:
    return ratio((cost.cpu_us for cost in costs), (cost.cpu_us for cost in others))


def client_command(stores: Stores, work: Work, script: str, server: Server) -> list[str]:
    if script == LIBRARY_ADD:
        variables = f"RDZV_ENDPOINT={server.endpoint}", f"RDZV_RELAY={''.join(server.route)}"
        return ["env", *variables, f"{stores.build}/bench/store/requests", str(work.rounds)]
    numbers = map(str, (work.clients, work.rounds, work.depth))
    return [f"{stores.build}/bench/store/load", script, server.endpoint, *numbers, *server.route]


@contextlib.contextmanager
def playing(stores: Stores, work: Work, script: str, server: Server) -> Iterator[Callable[[], int]]:
    """Start a script, and give a function that waits for the milliseconds of its next part."""
    with subprocess.Popen(
        [*on_core(LOAD_CORE), *client_command(stores, work, script, server)],
        env=server.client_environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as load:

        def wait_for_part() -> int:
            if not load.stdout or not (line := load.stdout.readline()):
                raise RuntimeError(f"{script} failed")
            return int(line)

        yield wait_for_part


@contextlib.contextmanager
def played(stores: Stores, work: Work, script: str, server: Server) -> Iterator[int]:
    """Play a script, and give its milliseconds. The connections stay open until the block ends."""
    with playing(stores, work, script, server) as wait_for_part:
        yield wait_for_part()


def measure(stores: Stores, work: Work, entrant: Entrant) -> Cost:
    with entrant.start() as server:
        relay_cpu = server.relay_cpu_seconds()
        server.forget_peak_memory()
        cpu, memory = server.cpu_seconds(), server.memory("VmRSS")
        with played(stores, work, entrant.script, server) as elapsed_ms:
            return Cost(
                cpu_us=(server.cpu_seconds() - cpu) * 1e6 / work.units,
                memory=(server.memory("VmHWM") - memory) / work.clients,
                elapsed_ms=elapsed_ms,
                journal_bytes=server.journal_bytes(),
                relay_cpu_us=(server.relay_cpu_seconds() - relay_cpu) * 1e6 / work.units,
                relay_memory=max((relay.memory("VmHWM") for relay in server.relays), default=0),
            )


def in_turn(stores: Stores, pairs: list[tuple[Work, Entrant]], runs: int) -> list[list[Cost]]:
    """Each pair's costs. They take turns, so a change in the machine's speed touches all alike."""
    rounds = [[measure(stores, *pair) for pair in pairs] for _ in range(runs)]
    return [list(costs) for costs in zip(*rounds, strict=True)]


def open_small_job(stores: Stores, server: Server) -> socket.socket:
    endpoint = f"127.0.0.1:{server.native_port}"
    command = [os.fspath(stores.store_cli), "-e", endpoint, "job", "create", "small", "--torch"]
    exports = subprocess.check_output(command, env=server.env, text=True)
    port = int(re.findall(r"MASTER_PORT='(\d+)", exports)[0])
    connection = socket.create_connection(("127.0.0.1", port), HANG_SECONDS)
    connection.sendall(TORCH_GREETING)
    return connection


def small_job_waits(stores: Stores, work: Work, entrant: Entrant) -> list[float]:
    """The milliseconds that each of another job's adds took during the work."""
    over = threading.Event()
    times: list[float] = []
    sums: list[bytes] = []

    def keep_adding(connection: socket.socket) -> None:
        while not over.wait(0.001) or not times:
            started = time.perf_counter()
            connection.sendall(TORCH_ADD)
            sums.append(connection.recv(8))
            times.append(1e3 * (time.perf_counter() - started))

    with entrant.start() as server, open_small_job(stores, server) as connection:
        adder = threading.Thread(target=keep_adding, args=[connection], daemon=True)
        adder.start()
        with played(stores, work, entrant.script, server):
            over.set()
            adder.join()
    if sums[-1:] != [struct.pack("<q", len(times))]:
        raise RuntimeError("the small job got a wrong sum")
    return times
