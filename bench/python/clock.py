# SPDX-License-Identifier: MIT
# mypy: disable-error-code="import"
"""The one clock under which every entrant runs."""

import time
from collections.abc import Callable

import rdzv


def slowest_us(world: rdzv.Group, work: Callable[[], object]) -> float:
    """How long the work took on the slowest rank. The ranks begin it together."""
    world.barrier()
    began = time.perf_counter()
    work()
    elapsed = 1e6 * (time.perf_counter() - began)
    return max(map(float, world.all_gather(repr(elapsed).encode())))
