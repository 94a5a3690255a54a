# SPDX-License-Identifier: MIT
"""Starts each store on loopback, and reads what it has used of the processor and of memory."""

import contextlib
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

HANG_SECONDS = 120

# Left to itself, the kernel moves a server and its load onto one core and apart again.
SERVER_CORE = min(os.sched_getaffinity(0))
LOAD_CORE = max(os.sched_getaffinity(0))

# Given a bound socket, it neither listens on every interface nor asks the resolver about IPv6.
PYTORCH_SERVER = """
import signal, socket, sys
from torch.distributed import TCPStore
listener = socket.create_server(("127.0.0.1", 0), backlog=65535)
port = listener.getsockname()[1]
store = TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.fileno())
print(f"listening on 127.0.0.1:{port}\\nready", file=sys.stderr, flush=True)
signal.pause()
"""


@dataclass
class Process:
    pid: int

    def cpu_seconds(self) -> float:
        nanoseconds = 0
        for thread in Path(f"/proc/{self.pid}/task").iterdir():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # It has just ended.
                nanoseconds += int((thread / "schedstat").read_text().split()[0])
        return nanoseconds / 1e9

    def memory(self, name: str) -> int:
        """A line of the process's status, in bytes."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return 1024 * int(status.partition(f"{name}:")[2].split()[0])

    def forget_peak_memory(self) -> None:
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")


@dataclass
class Server(Process):
    port: int
    env: dict[str, str] = field(default_factory=dict)
    """What its clients need."""
    native_port: int = 0
    state_dir: Path | None = None
    route: list[str] = field(default_factory=list)
    """The load generator's last arguments: the addresses of real relays, or "simulated"."""
    relays: list[Process] = field(default_factory=list)

    @property
    def endpoint(self) -> str:
        return f"127.0.0.1:{self.port}"

    def client_environment(self) -> dict[str, str]:
        own = {name: value for name, value in os.environ.items() if not name.startswith("RDZV_")}
        return own | self.env

    def relay_cpu_seconds(self) -> float:
        return sum(relay.cpu_seconds() for relay in self.relays)

    def journal_bytes(self) -> int:
        return (
            sum(each.stat().st_size for each in self.state_dir.iterdir()) if self.state_dir else 0
        )


Starter = Callable[[], contextlib.AbstractContextManager[Server]]


def on_core(core: int) -> list[str]:
    return ["taskset", "--cpu-list", str(core)]


@contextlib.contextmanager
def running(argv: Sequence[str | Path], ready: str = r"^ready$") -> Iterator[tuple[int, list[int]]]:
    """Run a server until the block ends. Gives its pid, and the ports that it has announced."""
    deadline = time.monotonic() + HANG_SECONDS
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen([*on_core(SERVER_CORE), *argv], stdout=log, stderr=log) as process,
    ):
        try:
            while not re.search(ready, output := Path(log.name).read_text(), re.MULTILINE):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{argv[0]} did not start")
                time.sleep(0.02)
            yield process.pid, [int(port) for port in re.findall(r"listening on \S+:(\d+)", output)]
        except RuntimeError as error:
            raise RuntimeError(
                f"the server's log ends:\n{Path(log.name).read_text()[-2000:]}"
            ) from error
        finally:
            process.kill()


def wait_for_lines(log: Path, relays: list[subprocess.Popen[bytes]]) -> list[str]:
    """Each relay prints one line once it listens."""
    deadline = time.monotonic() + HANG_SECONDS
    while (output := log.read_text()).count("\n") < len(relays):
        if any(relay.poll() is not None for relay in relays) or time.monotonic() > deadline:
            raise RuntimeError("a relay did not start")
        time.sleep(0.05)
    return output.splitlines()


@dataclass
class Stores:
    build: Path
    peers: Path
    """The folder of the peers' programs."""
    wrapper: tuple[str, ...] = ()
    """The command that rdzvd and Valkey run under."""

    def with_syncs_of(self, milliseconds: int) -> "Stores":
        library = self.build / "bench/store/.libs/slow_sync.so"
        return replace(
            self, wrapper=("env", f"LD_PRELOAD={library}", f"SLOW_SYNC_MS={milliseconds}")
        )

    @contextlib.contextmanager
    def rdzvd(self, *flags: str | Path, torch: bool = False) -> Iterator[Server]:
        listen = "--listen=127.0.0.1:0 --torch-listen=127.0.0.1:0 --torch-ports=any"
        program = self.build / "daemon/rdzvd"
        with running([*self.wrapper, program, *listen.split(), *flags]) as (pid, ports):
            yield Server(pid, ports[1] if torch else ports[0], native_port=ports[0])

    def rdzvd_for_pytorch(self) -> contextlib.AbstractContextManager[Server]:
        return self.rdzvd(torch=True)

    @contextlib.contextmanager
    def rdzvd_with_journal(self, *flags: str) -> Iterator[Server]:
        with (
            tempfile.TemporaryDirectory(dir=self.build) as folder,
            self.rdzvd("--state-dir", folder, *flags) as server,
        ):
            yield replace(server, state_dir=Path(folder))

    @contextlib.contextmanager
    def rdzvd_with_tls(self, journal: bool = False) -> Iterator[Server]:
        with tempfile.TemporaryDirectory() as folder:
            key = Path(folder, "key")
            subprocess.run([self.store_cli, "keygen", key], check=True, stdout=subprocess.DEVNULL)
            flag = f"--key-file={key}"
            with self.rdzvd_with_journal(flag) if journal else self.rdzvd(flag) as server:
                server.env["RDZV_TOKEN"] = key.read_text()
                yield server

    @contextlib.contextmanager
    def behind_relays(self, start: Starter, count: int, torch: bool = False) -> Iterator[Server]:
        """The relays share the load generator's core, which stands for all the nodes."""
        with start() as server, tempfile.NamedTemporaryFile("a") as log:
            argv = [os.fspath(self.build / "relay/rdzv-relay"), "-e", server.endpoint]
            argv += ["-j", "default", *(["--torch-listen=127.0.0.1:0"] if torch else [])]
            env = server.client_environment()
            relays: list[subprocess.Popen[bytes]] = []
            try:
                for _ in range(count):
                    relays.append(subprocess.Popen(argv, env=env, stdout=log))
                    os.sched_setaffinity(relays[-1].pid, {LOAD_CORE})
                answers = [json.loads(line) for line in wait_for_lines(Path(log.name), relays)]
                route = [
                    f"127.0.0.1:{each['port']}" if torch else each["relay"] for each in answers
                ]
                yield replace(server, route=route, relays=[Process(each.pid) for each in relays])
            finally:
                for relay in relays:
                    relay.kill()
                for relay in relays:
                    relay.wait()

    @contextlib.contextmanager
    def behind_simulated_relays(self, start: Starter) -> Iterator[Server]:
        with start() as server:
            yield replace(server, route=["simulated"])

    @contextlib.contextmanager
    def echo(self, clients_in_a_round: int = 0) -> Iterator[Server]:
        with running([self.build / "bench/store/echo", str(clients_in_a_round)]) as (pid, ports):
            yield Server(pid, ports[0])

    @contextlib.contextmanager
    def pytorch(self) -> Iterator[Server]:
        with running([self.peers / "python", "-c", PYTORCH_SERVER]) as (pid, ports):
            yield Server(pid, ports[0])

    @contextlib.contextmanager
    def valkey(self, *more_flags: str) -> Iterator[Server]:
        # It cannot be told to let the kernel choose.
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        flags = ["--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        argv = [*self.wrapper, os.fspath(self.peers / "valkey-server"), *flags, *more_flags]
        with (
            tempfile.TemporaryDirectory(dir=self.build) as folder,
            running([*argv, "--dir", folder], "Ready to accept") as (pid, _),
        ):
            yield Server(pid, port)

    def valkey_with_journal(self) -> contextlib.AbstractContextManager[Server]:
        return self.valkey("--appendonly", "yes", "--appendfsync", "always")

    @property
    def store_cli(self) -> Path:
        return self.build / "tools/store-cli/store-cli"
