# SPDX-License-Identifier: MIT
"""An rdzv-relay that this process commands. It ends when this process does, however that ends."""

import json
import os
import socket
import subprocess
import threading
import weakref
from typing import Any

from rdzv import InvalidArgument, SystemCallError, _programs

_ANSWER_SECONDS = 30
# The relay takes up to 5 seconds to pass on the last writes.
_EXIT_SECONDS = 7

_controls: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


def _close_inherited_controls() -> None:
    """A forked child, such as a DataLoader's worker, would keep its parent's relays alive."""
    for control in _controls:
        control.close()


os.register_at_fork(after_in_child=_close_inherited_controls)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Relay:
    address: str
    """The value for RDZV_RELAY."""

    def __init__(self, endpoint: str, token_file: str | None) -> None:
        argv = [_programs.path("rdzv-relay"), "--control", f"--endpoint={endpoint}"]
        argv += [f"--token-file={token_file}"] if token_file else []
        self._control, theirs = socket.socketpair()
        _controls.add(self._control)
        self._control.settimeout(_ANSWER_SECONDS)
        # In a session of its own, it outlives a kill of our process group, and saves our writes.
        with theirs:
            self._process = subprocess.Popen(
                argv, stdin=theirs.fileno(), stdout=theirs.fileno(), start_new_session=True
            )
        self.address = self._ask()["relay"]

    def _ask(self, **command: str) -> Any:
        line = b""
        try:
            if command:
                self._control.sendall(json.dumps(command).encode() + b"\n", socket.MSG_NOSIGNAL)
            while not line.endswith(b"\n"):
                line += (more := self._control.recv(4096))
                if not more:
                    raise ConnectionError("it has ended")
        except OSError as error:
            self.close()
            raise SystemCallError(
                f"rdzv-relay (pid {self._process.pid}) gave no answer: {error}; "
                f"its exit status is {self._process.returncode}"
            ) from None
        answer = json.loads(line)
        if "error" in answer:
            raise InvalidArgument(f"rdzv-relay: {command['do']}: {answer['error']}")
        return answer

    def open_port(self, job: str, host: str, port: int = 0) -> int:
        return int(self._ask(do="open-port", job=job, listen=join_address(host, port))["port"])

    def vouch(self, job: str, host: str, port: int) -> None:
        self._ask(do="vouch", job=job, **{"for": join_address(host, port)})

    def close_port(self) -> None:
        self._ask(do="close-port")

    def ping(self) -> None:
        self._ask(do="ping")

    def is_running(self) -> bool:
        return self._process.poll() is None

    def detach(self) -> None:
        """Let it run until its last client has gone.

        Python cannot see that moment, since C++ objects hold the store. The thread also keeps the
        relay's input open through the interpreter's shutdown, for those that still use the store.
        """
        self._ask(do="end-when-idle")
        threading.Thread(target=self._reap, name="rdzv-relay", daemon=True).start()

    def _reap(self) -> None:
        self._process.wait()
        self._control.close()

    def close(self) -> None:
        self._control.close()
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        self._control.close()
        self._process.kill()
        self._process.wait()
