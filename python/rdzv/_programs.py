# SPDX-License-Identifier: MIT
"""path(name) gives a program that the package carries, such as "rdzv-relay"."""

from rdzv_commands import path

__all__ = ["path"]
