# SPDX-License-Identifier: MIT
"""A rank that writes how it was started to a file in DESCRIBE_TO. It does not import PyTorch."""

import json
import os
import sys
from pathlib import Path

description = {
    "variables": dict(os.environ),
    "argv": sys.argv,
    "name": __name__,
    "unbuffered": sys.stdout.write_through,
}
Path(os.environ["DESCRIBE_TO"], f"{os.environ['RANK']}.json").write_text(json.dumps(description))
print(f"rank {os.environ['RANK']} is described")
