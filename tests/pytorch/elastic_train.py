# SPDX-License-Identifier: MIT
"""A DDP job that carries on from its checkpoint with any number of ranks. It knows nothing of rdzv.

Its argument is a folder. It trains until the file "gate" is there. Every world splits the same
batches, so the result must be that of one process that was never interrupted.
"""

import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist


def new_model():
    torch.manual_seed(0)
    return torch.nn.Linear(4, 1, dtype=torch.float64)


def learn(model, step, rank=0, size=1):
    batch = torch.randn(12, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(step))
    inputs = batch.chunk(size)[rank]
    model.zero_grad()
    (model(inputs) - inputs.prod(-1, keepdim=True)).square().mean().backward()
    for parameter in model.parameters():
        parameter.data -= 0.001 * parameter.grad


def flat(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


def main():
    folder = Path(sys.argv[1])
    checkpoint = folder / "checkpoint"
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    model, step = new_model(), 0
    if checkpoint.exists():
        state, step = torch.load(checkpoint)
        model.load_state_dict(state)
    ddp = torch.nn.parallel.DistributedDataParallel(model)

    first_step, is_over = step, torch.zeros(1)
    while not is_over:
        learn(ddp, step, rank, size)
        step += 1
        if rank == 0:
            torch.save((model.state_dict(), step), folder / "new")
            (folder / "new").replace(checkpoint)
        is_over += (folder / "gate").exists()
        dist.all_reduce(is_over)
        if step == first_step + 3:
            print(f"rank {rank} of {size} has trained from step {first_step}")
        time.sleep(0.05)

    alone = new_model()
    for each in range(step):
        learn(alone, each)
    assert torch.allclose(flat(model), flat(alone), rtol=0, atol=1e-12), (flat(model), flat(alone))
    print(f"final parameters {flat(model).tolist()}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
