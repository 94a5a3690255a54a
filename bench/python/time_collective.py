# SPDX-License-Identifier: MIT
# mypy: disable-error-code="import"
"""A rank that times one collective at each size, with rdzv and with Gloo, and checks the results."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median

import rdzv
import torch
import torch.distributed as dist
from clock import slowest_us

SIZES = [1 << power for power in range(10, 27)]  # Bytes in a rank's whole send buffer.
BATCH_US = 20_000  # Far longer than the ranks take to leave a barrier.
BATCHES = 3
PERIOD = 4093  # A prime, so that data in the wrong place shows; and small, so that sums are exact.


@dataclass
class Trial:
    send: torch.Tensor
    recv: torch.Tensor
    expected: torch.Tensor
    calls: dict[str, Callable[[], object]]


def data(rank: int, count: int) -> torch.Tensor:
    """Never 0, and different at each size, so that nothing left over can pass for a result."""
    return (torch.arange(count, 2 * count, dtype=torch.int32) % PERIOD + 1 + rank * PERIOD).float()


def all_reduce(comm: rdzv.Communicator, rank: int, inputs: list[torch.Tensor]) -> Trial:
    """In place, since torch.distributed has no other kind."""
    tensor = torch.empty_like(inputs[rank])
    calls: dict[str, Callable[[], object]] = {
        "rdzv": partial(comm.all_reduce, tensor),
        "Gloo": partial(dist.all_reduce, tensor),
    }
    return Trial(tensor, tensor, torch.stack(inputs).sum(0), calls)


def all_to_all(comm: rdzv.Communicator, rank: int, inputs: list[torch.Tensor]) -> Trial:
    send, recv = torch.empty_like(inputs[rank]), torch.empty_like(inputs[rank])
    calls: dict[str, Callable[[], object]] = {
        "rdzv": partial(comm.all_to_all, send, recv),
        "Gloo": partial(dist.all_to_all_single, recv, send),
    }
    return Trial(send, recv, torch.cat([each.chunk(len(inputs))[rank] for each in inputs]), calls)


def time_call(world: rdzv.Group, call: Callable[[], object]) -> float:
    """Microseconds for one call: the median of some batches. Finding their length warms up."""
    count = 1

    def batch() -> None:
        for _ in range(count):
            call()

    call()
    while slowest_us(world, batch) < BATCH_US:
        count *= 2
    return median(slowest_us(world, batch) for _ in range(BATCHES)) / count


def measure(world: rdzv.Group, trial: Trial, mine: torch.Tensor) -> dict[str, float]:
    times = {}
    for name, call in trial.calls.items():
        trial.send.copy_(mine)
        times[name] = time_call(world, call)

        # Repeated sums in place overflow, which takes no longer, but leaves nothing to check.
        trial.recv.zero_()
        trial.send.copy_(mine)
        call()
        if not torch.equal(trial.recv, trial.expected):
            raise RuntimeError(
                f"{name} gave rank {world.rank} a wrong result of {len(mine)} floats"
            )
    return times


def main() -> None:
    new_trial = {"all-reduce": all_reduce, "all-to-all": all_to_all}[sys.argv[1]]
    dist.init_process_group("gloo")
    with rdzv.Client() as client, client.join() as world, rdzv.Communicator(world) as comm:
        times = {}
        for size in SIZES:
            inputs = [data(rank, size // 4) for rank in range(world.size)]
            times[size] = measure(world, new_trial(comm, world.rank, inputs), inputs[world.rank])
        if world.rank == 0:
            print(json.dumps(times))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
