# SPDX-License-Identifier: MIT
# mypy: disable-error-code="import"
"""A rank that times DDP steps with reports, and as under RDZV_WATCH=0, in short alternating turns.

Two launches differ by more than the 1 % in question, so one process starts and stops the reports.
Where even those turns are too noisy, a third kind polls far more often, which magnifies the cost.
"""

import json
import os
import time
from functools import partial
from unittest import mock

import torch
import torch.distributed as dist
from rdzv.torch import _watcher
from torch.nn.parallel import DistributedDataParallel

ROUNDS = 30
FAST_TICK_SECONDS = 0.005
# Two of the watcher's ticks, so that each turn has its share of them.
TURN_SECONDS = 0.5
# For the first report, which a job pays for once and not in every turn.
SETTLE_SECONDS = 0.15
# Enough to fill the flight recorder's ring.
WARM_UP_STEPS = 2000


class Training:
    """A small model, whose step is mostly Python. So it feels each loss of the GIL."""

    def __init__(self) -> None:
        layers = (torch.nn.Linear(128, 128) for _ in range(4))
        self.model = DistributedDataParallel(torch.nn.Sequential(*layers))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0)
        self.batch = torch.ones(32, 128)

    def run(self, steps: int) -> float:
        """Returns the seconds of a step."""
        dist.barrier()
        began = time.perf_counter()
        for _ in range(steps):
            self.optimizer.zero_grad()
            self.model(self.batch).sum().backward()
            self.optimizer.step()
        return (time.perf_counter() - began) / steps


def threads() -> set[int]:
    return set(map(int, os.listdir("/proc/self/task")))


def processor_seconds(thread_ids: set[int]) -> float:
    """Linux derives the number of a thread's clock from its ID."""
    return sum(time.clock_gettime(~thread << 3 | 6) for thread in thread_ids)


def take_turn(training: Training, steps: int, watch: str) -> dict[str, float]:
    _watcher.follow(None)
    others = threads()
    os.environ["RDZV_WATCH"] = watch
    _watcher.follow(dist.group.WORLD)
    ours = threads() - others
    if bool(ours) != (watch == "1"):
        raise RuntimeError(f"RDZV_WATCH={watch} has started {len(ours)} threads")

    training.run(int(steps * SETTLE_SECONDS / TURN_SECONDS))
    before = processor_seconds(ours)
    step = training.run(steps)
    return {"step": step * 1e6, "share": (processor_seconds(ours) - before) / (step * steps)}


def take_magnified_turn(training: Training, steps: int) -> dict[str, float]:
    """The factor is counted, since a tick that waits for the GIL comes late."""
    ticks, step, usual_tick = [], _watcher.Watcher.step, _watcher._TICK_SECONDS

    def step_soon(watcher: object, request: int) -> float:
        step(watcher, request)
        ticks.append(time.perf_counter())
        return FAST_TICK_SECONDS

    with mock.patch.object(_watcher.Watcher, "step", step_soon):
        turn = take_turn(training, steps, "1")
    return turn | {"factor": usual_tick * (len(ticks) - 1) / (ticks[-1] - ticks[0])}


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    training = Training()
    agreed = torch.tensor(int(TURN_SECONDS / training.run(WARM_UP_STEPS)))
    dist.broadcast(agreed, 0)

    steps = int(agreed)
    kinds = [
        ("default", partial(take_turn, training, steps, "1")),
        ("off", partial(take_turn, training, steps, "0")),
        ("magnified", partial(take_magnified_turn, training, steps)),
    ]
    rounds = {}
    for number in range(ROUNDS):
        kinds.reverse()
        turns = {kind: take() for kind, take in kinds}
        rounds[number] = {kind: turn["step"] for kind, turn in turns.items()} | {
            "share": turns["default"]["share"],
            "factor": turns["magnified"]["factor"],
        }
    if dist.get_rank() == 0:
        print(json.dumps(rounds))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
