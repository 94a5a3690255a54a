# SPDX-License-Identifier: MIT
"""Drives the C build, and says which files make up the package."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

SOURCE = Path(__file__).resolve().parents[2]
ENTRY_POINTS = SOURCE / "python/entry_points.txt"
EXTENSION = "rdzv/_native.abi3.so"

ADVICE = """\
Building rdzv from source needs these packages:
  Debian, Ubuntu: apt-get install build-essential pkgconf python3-dev libevent-dev libhwloc-dev \
libjansson-dev libssl-dev libsystemd-dev zlib1g-dev
  Fedora, RHEL:   dnf install gcc make pkgconf python3-devel libevent-devel hwloc-devel \
jansson-devel openssl-devel systemd-devel zlib-devel
From a git checkout it also needs autoconf, automake and libtool."""


def fail(message: str) -> NoReturn:
    """End without a traceback, so that the message is the last thing that pip shows."""
    sys.exit(f"error: {message}")


def output(*command: str | Path, env: dict[str, str] | None = None) -> str:
    result = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=False)
    if result.returncode != 0:
        fail(f"this failed with status {result.returncode}: {' '.join(map(str, command))}")
    return os.fsdecode(result.stdout)


def version() -> str:
    match = re.search(
        r"^AC_INIT\(\[rdzv\], \[(.+?)\]", (SOURCE / "configure.ac").read_text(), re.MULTILINE
    )
    return match[1] if match else fail("configure.ac has no version in AC_INIT")


def python_files() -> Iterator[tuple[str, Path]]:
    """Yield the installed name and the source of each file that needs no building."""
    top = SOURCE / "python"
    for pattern in "*.py", "rdzv/**/*.py", "rdzv/**/*.pyi", "rdzv/py.typed":
        for file in sorted(top.glob(pattern)):
            yield str(file.relative_to(top)), file


def python_include() -> str:
    folder = sysconfig.get_path("include")
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        fail(f"rdzv needs CPython's stable ABI, which {sys.executable} lacks: use one with a GIL")
    if not Path(folder, "Python.h").exists():
        fail(f"Python.h is not in {folder}.\n{ADVICE}")
    return folder


def require_tools(*names: str) -> None:
    if missing := [name for name in names if not shutil.which(name)]:
        fail(f"not found in PATH: {', '.join(missing)}.\n{ADVICE}")


class Build:
    """A folder in which configure has run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        if not (self.folder / "config.status").exists():
            fail(f"{folder} is not a build folder: run configure there first")

    @classmethod
    def configure(cls, scratch: Path) -> "Build":
        require_tools("make", os.environ.get("PKG_CONFIG", "pkg-config"))
        if (SOURCE / ".git").exists() or not (SOURCE / "configure").exists():
            require_tools("autoreconf", "automake", "libtoolize")
            output("autoreconf", "--install", SOURCE)

        # Through a link, since configure refuses a source folder with a space in its path.
        (scratch / "source").symlink_to(SOURCE)
        folder = scratch / "build"
        folder.mkdir()
        command = ["sh", "../source/configure", "--quiet", "--disable-dependency-tracking"]
        # Unpacking can reorder the files' times, and make would then call for autoconf.
        command.append("--disable-maintainer-mode")
        defaults = {"CFLAGS": "-O2 -fstack-protector-strong"}
        if subprocess.run(command, cwd=folder, env=defaults | os.environ, check=False).returncode:
            fail(f"configure failed, for the reason above.\n{ADVICE}")
        return cls(folder)

    def make(self, *arguments: str) -> str:
        jobs = len(os.sched_getaffinity(0))
        return output(
            "make", "-s", "--no-print-directory", f"-j{jobs}", "-C", self.folder, *arguments
        )

    def evaluate(self, command: str) -> str:
        """Return the output of a shell command that may use make's variables."""
        return self.make("--eval", f"evaluate: ; @{command}", "evaluate")

    def paths(self, variable: str) -> list[Path]:
        return [self.folder / word for word in self.evaluate(f"echo $({variable})").split()]

    def has(self, macro: str) -> bool:
        return f"#define {macro} 1" in (self.folder / "config.h").read_text()

    def compile(self, *make_arguments: str) -> dict[str, Path]:
        """Build the extension and the programs, and return them by their installed names."""
        self.make("python-parts", f"PYTHON_INCLUDE={python_include()}", *make_arguments)
        programs = {f"rdzv/bin/{file.name}": file for file in self.paths("python_programs")}
        return programs | {EXTENSION: self.paths("python_extension")[0]}
