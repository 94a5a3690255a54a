# SPDX-License-Identifier: MIT
"""An accelerate script that knows nothing of rdzv. It checks its model against training alone."""

import copy

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

STEPS, BATCH = 3, 4


def train(model, optimizer, batches, backward):
    for batch in batches:
        optimizer.zero_grad()
        backward((model(batch) - batch.sum(-1, keepdim=True)).square().mean())
        optimizer.step()


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1)


accelerator = Accelerator()
size = accelerator.num_processes

torch.manual_seed(0)
alone = torch.nn.Linear(4, 1)
model = copy.deepcopy(alone)
rows = torch.randn(STEPS * BATCH * size, 4)

train(*accelerator.prepare(model, sgd(model), DataLoader(rows, BATCH)), accelerator.backward)
train(alone, sgd(alone), DataLoader(rows, BATCH * size), torch.Tensor.backward)
torch.testing.assert_close(model.state_dict(), alone.state_dict())

rank, local_rank = accelerator.process_index, accelerator.local_process_index
print(f"rank {rank} of {size} trained as local rank {local_rank}\n", end="")
accelerator.end_training()
