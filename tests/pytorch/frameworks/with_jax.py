# SPDX-License-Identifier: MIT
"""What follows the recipe for JAX: sums across the processes. Rank 1 fails its first attempt."""

import os

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def sum_over_ranks(value):
    sharding = NamedSharding(Mesh(jax.devices(), "ranks"), PartitionSpec("ranks"))
    values = jax.make_array_from_process_local_data(sharding, np.array([value]))
    return int(jax.jit(jax.numpy.sum)(values))


rank, size = jax.process_index(), sum_over_ranks(1)
if rank == 1 and os.environ["RDZV_RESTART_COUNT"] == "0":
    raise ValueError("the first attempt fails")
print(f"rank {rank} of {size} has the sum {sum_over_ranks(10 ** (rank + 1))}\n", end="")
