# SPDX-License-Identifier: MIT
"""The commands that pip installs. Each replaces its process with the program of the same name.

The programs cannot go into the environment's bin/ themselves: they find their libraries by a
relative path, and the way from there to the package depends on how it was installed. This module
is outside the package so that a command imports nothing else.
"""

import os
import signal
import sys

# As a shell reports a program that it cannot run.
_CANNOT_EXECUTE = 126
_NOT_FOUND = 127


def path(name: str) -> str:
    """Return the file of a program that the package carries."""
    return os.path.join(os.path.dirname(os.path.abspath(__file__)), "rdzv", "bin", name)


def _original_environment() -> dict[bytes, bytes]:
    """Return the variables as they were before Python set LC_CTYPE, and site hooks any others."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    except OSError:
        return dict(os.environb)
    return {name: value for name, equals, value in entries if name and equals}


def _execute(name: str, added: dict[bytes, bytes]) -> int:
    """Return an exit status, and only if the program cannot be run."""
    # Python ignores these two, which the program and all its children would inherit.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        # argv[0] stays the command, which is what rdzvd runs again to upgrade itself.
        os.execve(path(name), sys.argv, _original_environment() | added)
    except OSError as error:
        if sys.stderr:
            problem = f"cannot run {path(name)}: {error.strerror}"
            print(f"{name}: {problem}: install rdzv again", file=sys.stderr)
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_EXECUTE


def rdzv_run() -> int:
    # Not PYTHON_EXEC, which the ranks would inherit and pass to another environment's torchrun.
    return _execute("rdzv-run", {b"RDZV_DEFAULT_PYTHON": os.fsencode(sys.executable)})


def rdzv_perf() -> int:
    return _execute("rdzv-perf", {})


def rdzv_relay() -> int:
    return _execute("rdzv-relay", {})


def rdzvd() -> int:
    return _execute("rdzvd", {})


def store_cli() -> int:
    return _execute("store-cli", {})
