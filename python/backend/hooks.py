# SPDX-License-Identifier: MIT
"""The build backend (PEP 517): autotools compiles, and this packs.

It takes two settings, as in "pip wheel -C build=build/default .":

    build=FOLDER   Use a folder in which configure has run, instead of building from nothing.
    release=yes    Refuse to make a wheel without CUDA, libfabric or a bundled library's licence.
"""

import contextlib
import platform
import re
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import autotools
import bundle
import licences
from autotools import SOURCE, Build, fail
from packaging.version import Version
from pyproject_metadata import StandardMetadata

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Settings = dict[str, str] | None

NAME = f"rdzv-{Version(autotools.version())}"
FEATURES = {
    "HAVE_CUDA": "CUDA support: set CUDA_HOME and NCCL_HOME to where cuda.h and nccl.h are",
    "HAVE_LIBFABRIC": "libfabric support: install libfabric-dev or libfabric-devel",
}


def _metadata() -> bytes:
    pyproject = tomllib.loads((SOURCE / "pyproject.toml").read_text(encoding="utf-8"))
    pyproject["project"] |= {"version": autotools.version(), "dynamic": []}
    return bytes(StandardMetadata.from_pyproject(pyproject, SOURCE).as_rfc822())


@contextlib.contextmanager
def _workplace(settings: dict[str, str]) -> Iterator[tuple[Build, Path]]:
    """Yield the C build, and a folder for what will be packed."""
    if unknown := settings.keys() - {"build", "release"}:
        fail(f"no such setting: {', '.join(sorted(unknown))}. There are build and release")
    with tempfile.TemporaryDirectory(prefix="rdzv-") as scratch:
        given = settings.get("build")
        yield Build(Path(given)) if given else Build.configure(Path(scratch)), Path(scratch, NAME)


def _tag(build: Build) -> str:
    """All else is bundled, so the wheel runs wherever glibc is as new as the compiler's (PEP 600)."""
    macros = build.evaluate("$(CC) $(CPPFLAGS) $(CFLAGS) -E -dM -include features.h -xc /dev/null")
    minor = re.search(r"^#define __GLIBC_MINOR__ (\d+)$", macros, re.MULTILINE)
    if not minor:
        fail("rdzv needs glibc, and the compiler uses another C library")
    return f"cp310-abi3-manylinux_2_{minor[1]}_{platform.machine()}"


def _check_features(build: Build, *, required: bool) -> None:
    for macro, feature in FEATURES.items():
        if build.has(macro):
            continue
        if required:
            fail(f"a release needs {feature}")
        print(f"warning: building without {feature}", file=sys.stderr)


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: Settings = None
) -> str:
    info = Path(metadata_directory, f"{NAME}.dist-info")
    (info / "licenses").mkdir(parents=True)
    (info / "METADATA").write_bytes(_metadata())
    shutil.copyfile(SOURCE / "LICENSE", info / "licenses/LICENSE")
    shutil.copyfile(autotools.ENTRY_POINTS, info / "entry_points.txt")
    return info.name


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    settings = config_settings or {}
    release = settings.get("release") == "yes"
    with _workplace(settings) as (build, root):
        _check_features(build, required=release)
        tag = _tag(build)
        folders = build.paths("python_library_folders") + build.paths("python_link_folders")
        libraries = bundle.bundle(build.compile(), folders, root)
        for name, file in autotools.python_files():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, root / name)

        info = root / prepare_metadata_for_build_wheel(str(root))
        others = {name: path for name, path in libraries.items() if not name.startswith("librdzv")}
        licences.collect(others, info / "licenses/bundled", required=release)
        (info / "WHEEL").write_text(
            f"Wheel-Version: 1.0\nGenerator: rdzv\nRoot-Is-Purelib: false\nTag: {tag}\n"
        )
        autotools.output(sys.executable, "-m", "wheel", "pack", "-d", wheel_directory, root)
    return f"{NAME}-{tag}.whl"


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    """Pack what "make dist" does, configure included, with the metadata."""
    with _workplace(config_settings or {}) as (build, root):
        build.make("distdir", f"distdir={root}")
        (root / "PKG-INFO").write_bytes(_metadata())
        with tarfile.open(Path(sdist_directory, f"{NAME}.tar.gz"), "w:gz") as archive:
            archive.add(root, NAME, filter=_without_owner)
    return f"{NAME}.tar.gz"


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    fail("rdzv has no editable wheel: use scripts/venv, as docs/hacking.md describes")
