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
from collections.abc import Iterator
from dataclasses import dataclass

from servers import HANG_SECONDS, LOAD_CORE, Server, Stores, on_core
from work import Entrant, Work

TORCH_GREETING = bytes.fromhex("00cef7853c")
TORCH_ADD = b"\x04" + struct.pack("<Q2sq", 2, b"/n", 1)


@dataclass(frozen=True)
class Cost:
    cpu_us: float  # The server's, for each unit of work.
    memory: float  # The bytes that its peak grew by, for each client.
    elapsed_ms: int  # From the first connect to the last reply.


@contextlib.contextmanager
def played(stores: Stores, work: Work, script: str, server: Server) -> Iterator[int]:
    """Play a script, and give its milliseconds. The connections stay open until the block ends."""
    numbers = map(str, (server.port, work.clients, work.rounds, work.depth))
    env = {name: value for name, value in os.environ.items() if not name.startswith("RDZV_")}
    with subprocess.Popen(
        [*on_core(LOAD_CORE), stores.build / "bench/store/load", script, *numbers],
        env=env | server.env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as load:
        if not load.stdout or not (line := load.stdout.readline()):
            raise RuntimeError(f"{script} failed")
        yield int(line)


def measure(stores: Stores, work: Work, entrant: Entrant) -> Cost:
    with entrant.start() as server:
        server.forget_peak_memory()
        cpu, memory = server.cpu_seconds(), server.memory("VmRSS")
        with played(stores, work, entrant.script, server) as elapsed_ms:
            cpu, memory = server.cpu_seconds() - cpu, server.memory("VmHWM") - memory
    return Cost(cpu * 1e6 / work.units, memory / work.clients, elapsed_ms)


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
