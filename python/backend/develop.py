# SPDX-License-Identifier: MIT
"""develop.py BUILD FOLDER makes an environment whose rdzv is links to the sources and to BUILD.

It also has the packages and the commands of the Python that runs this. Only the standard library
is needed, so scripts/test works without a network.
"""

import importlib.metadata
import shlex
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import autotools


def link_package(site: Path, built: dict[str, Path]) -> None:
    for name, target in [*autotools.python_files(), *built.items()]:
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).symlink_to(target)

    version = autotools.version()
    info = site / f"rdzv-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: rdzv\nVersion: {version}\n")
    shutil.copy(autotools.ENTRY_POINTS, info)


def write_commands(folder: Path, sites: list[str]) -> None:
    """Write each package's commands again, so that torchrun, say, runs in this environment."""
    python = folder / "bin/python"
    # The kernel ends the interpreter's name at a space. Python reads the second line as a string.
    through_shell = f"/bin/sh\n'''exec' {shlex.quote(str(python))} \"$0\" \"$@\"\n' '''"
    interpreter = through_shell if " " in str(python) else python
    for package in importlib.metadata.distributions(path=sites):
        for entry in package.entry_points.select(group="console_scripts"):
            command = folder / "bin" / entry.name
            if not command.exists():
                command.write_text(
                    f"#!{interpreter}\nimport sys\nimport {entry.module}\n"
                    f"if __name__ == '__main__':\n    sys.exit({entry.module}.{entry.attr}())\n"
                )
                command.chmod(0o755)


def main() -> None:
    build, folder = autotools.Build(Path(sys.argv[1])), Path(sys.argv[2]).resolve()
    built = build.compile("PYTHON_CFLAGS=-Werror")

    site = folder / f"lib/python{sysconfig.get_python_version()}/site-packages"
    # Not --system-site-packages, which skips those of a Python that is itself in an environment.
    inherited = [path for path in sys.path if path.endswith("-packages") and path != str(site)]
    venv.create(folder, clear=True, symlinks=True)
    (site / "inherited.pth").write_text(
        "".join(f"import site; site.addsitedir({path!r})\n" for path in inherited)
    )
    link_package(site, built)
    write_commands(folder, [str(site), *inherited])


if __name__ == "__main__":
    main()
