# SPDX-License-Identifier: MIT
"""Runs the tests of this folder, under ./cluster and with PyTorch. Arguments go to unittest."""

import sys
import unittest
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.dont_write_bytecode = True
    sys.path.append(str(here.parent / "pytorch"))
    unittest.main(module=None, argv=[sys.argv[0], "discover", "-v", "-s", str(here), *sys.argv[1:]])
