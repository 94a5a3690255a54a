# SPDX-License-Identifier: MIT
"""Runs the tests of this folder, with a Python that has the package. Arguments go to unittest."""

import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.dont_write_bytecode = True
    sys.path.append(str(here.parent / "lib"))

    import runner

    sys.exit(runner.run_folder(here))
