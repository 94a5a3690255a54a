# SPDX-License-Identifier: MIT
"""Asks the package manager that installed a bundled library for its version and its licence."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from autotools import fail


class Package(NamedTuple):
    name: str
    origin: str
    licences: list[Path]


def _ask(*command: str | Path) -> str:
    """Return nothing if the package manager is absent, or does not know."""
    if not shutil.which(command[0]):
        return ""
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return result.stdout if result.returncode == 0 else ""


def _from_conda(library: Path) -> Package | None:
    for file in sorted(library.parent.parent.glob("conda-meta/*.json")):
        record = json.loads(file.read_text(encoding="utf-8"))
        if f"lib/{library.name}" in record["files"]:
            texts = Path(record["extracted_package_dir"], "info/licenses").rglob("*")
            return Package(record["name"], record["url"], sorted(filter(Path.is_file, texts)))
    return None


def _from_debian(library: Path) -> Package | None:
    # dpkg knows some files by their paths from before /lib became a link to /usr/lib.
    paths = str(library), str(library).removeprefix("/usr")
    owner = _ask("dpkg-query", "-S", paths[0]) or _ask("dpkg-query", "-S", paths[1])
    if not owner:
        return None
    package = owner.partition(": ")[0]
    name = package.partition(":")[0]
    source = _ask("dpkg-query", "-Wf", "${source:Package} ${source:Version}", package)
    texts = [Path("/usr/share/doc", name, "copyright")]
    if texts[0].exists():
        cited = re.findall(r"/usr/share/common-licenses/[\w.-]*\w", texts[0].read_text("latin-1"))
        texts += map(Path, sorted(set(cited)))
    return Package(name, f"the source package {source}", list(filter(Path.is_file, texts)))


def _from_rpm(library: Path) -> Package | None:
    owner = _ask("rpm", "-qf", "--queryformat", "%{NAME} %{SOURCERPM}\n", library)
    if not owner:
        return None
    name, source = owner.split()[:2]
    texts = map(Path, _ask("rpm", "-qf", "--licensefiles", library).splitlines())
    return Package(name, source, list(filter(Path.is_file, texts)))


def collect(libraries: dict[str, Path], folder: Path, *, required: bool) -> None:
    """Copy each library's licence into the folder, and list the libraries in its README.

    A library that was installed by hand has none to find. That matters only in a wheel for others.
    """
    lines = ["rdzv/lib has these libraries, with their files and symbols renamed.\n"]
    folder.mkdir()
    for soname, path in sorted(libraries.items()):
        package = _from_conda(path) or _from_debian(path) or _from_rpm(path)
        if package and package.licences:
            (folder / package.name).mkdir(exist_ok=True)
            for text in package.licences:
                shutil.copyfile(text, folder / package.name / text.name)
            lines.append(f"{soname}: licence in {package.name}/, from {package.origin}")
        elif required:
            fail(f"no licence was found for {path}: take it from conda, dpkg or rpm")
        else:
            lines.append(f"{soname}: no licence was found for {path}")
    (folder / "README").write_text("\n".join(lines) + "\n")
