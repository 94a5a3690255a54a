# SPDX-License-Identifier: MIT
"""Copies the extension, the programs and every library that they need but glibc into a package.

auditwheel does most of this, but leaves zlib outside, and only renames files. That is not enough
for a library that shares a process with others: the loader takes a symbol from whichever library
was first loaded globally, as MPI's libevent is, or an embedding program's OpenSSL. Half of one
OpenSSL would then call half of another. So the symbols get new names too.
"""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from autotools import EXTENSION, fail, output
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

FOLDER = "rdzv/lib"
GLIBC = re.compile(r"(ld|ld64|ld-linux.*|lib(anl|c|dl|m|mvec|pthread|resolv|rt|util))\.so\.\d+")


def bundled_name(soname: str) -> str:
    return f"rdzv-{soname}"


def _libraries_of(file: Path, folders: list[Path]) -> dict[str, Path]:
    """Return, by soname, what the loader would load with the file, less glibc."""
    search = [*map(str, folders), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    environment = {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": ":".join(search)}
    listing = output("ldd", file, env=environment)
    libraries = {}
    for soname, path in re.findall(r"^\t(\S+) => (.+?)(?: \(0x\w+\))?$", listing, re.MULTILINE):
        if GLIBC.fullmatch(os.path.basename(soname)):
            continue
        if path == "not found":
            fail(f"{file.name} needs {soname}, which was not found: add it to LD_LIBRARY_PATH")
        libraries[soname] = Path(path).resolve()
    return libraries


def _one_of_each(needs: Iterable[dict[str, Path]]) -> dict[str, Path]:
    by_stem: dict[str, Path] = {}
    libraries = {}
    for need in needs:
        for soname, path in need.items():
            other = by_stem.setdefault(soname.partition(".so")[0], path)
            if other != path:
                fail(
                    f"the build uses both {other} and {path}: take the libraries from one place, "
                    "by PKG_CONFIG_PATH, or build outside the conda environment"
                )
            libraries[soname] = path
    return libraries


def _exported_symbols(library: Path) -> set[str]:
    with library.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".dynsym")
        assert isinstance(table, SymbolTableSection)
        return {
            symbol.name
            for symbol in table.iter_symbols()
            if symbol["st_shndx"] not in ("SHN_UNDEF", "SHN_ABS")
            and symbol["st_info"]["type"] not in ("STT_NOTYPE", "STT_SECTION")
        }


def _install(source: Path, copy: Path, folder: Path, sonames: Iterable[str], renames: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, copy)
    copy.chmod(0o755)
    # The symbol table stays, for backtraces.
    output("strip", "--strip-debug", copy)
    output("patchelf", "--rename-dynamic-symbols", renames, copy)
    replace = [word for name in sonames for word in ("--replace-needed", name, bundled_name(name))]
    output("patchelf", *replace, copy)
    if copy.parent == folder:
        output("patchelf", "--set-soname", copy.name, copy)
    # A RUNPATH, and not an RPATH, under which a conda Python's own would decide which libfabric
    # and NCCL are loaded, whatever LD_LIBRARY_PATH says.
    output("patchelf", "--set-rpath", f"$ORIGIN/{os.path.relpath(folder, copy.parent)}", copy)


def bundle(built: dict[str, Path], folders: list[Path], root: Path) -> dict[str, Path]:
    """Install the built files under root, with the libraries from those folders or the system's.

    Returns where each library came from, by soname.
    """
    # What has a program's name in the build may be libtool's script.
    real = {name: file.parent / ".libs" / file.name for name, file in built.items()}
    files = {name: file if file.exists() else built[name] for name, file in real.items()}
    needs = {name: _libraries_of(file, folders) for name, file in files.items()}
    libraries = _one_of_each(needs.values())
    files |= {f"{FOLDER}/{bundled_name(soname)}": path for soname, path in libraries.items()}

    # Only what the extension loads. hwloc's plug-ins, for one, need its symbols as they are.
    symbols = {name for path in needs[EXTENSION].values() for name in _exported_symbols(path)}
    root.mkdir()
    renames = root / "renames"
    renames.write_text("".join(f"{name} rdzv.{name}\n" for name in sorted(symbols)))
    for name, file in files.items():
        _install(file, root / name, root / FOLDER, libraries, renames)
    renames.unlink()
    return libraries
