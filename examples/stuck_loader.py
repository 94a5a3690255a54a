# SPDX-License-Identifier: MIT
"""An ordinary PyTorch job, with no word of rdzv in it. One rank's data loader gets stuck."""

import threading

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler

LOST_SAMPLE = 302


class Samples(Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return 1000

    def __getitem__(self, index: int) -> torch.Tensor:
        if index == LOST_SAMPLE:
            threading.Event().wait()  # As on a file server that does not answer.
        return torch.randn(16)


def main() -> None:
    dist.init_process_group("gloo")
    model = DistributedDataParallel(torch.nn.Linear(16, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    samples = Samples()
    sampler = DistributedSampler[int](samples, shuffle=False)
    for batch in DataLoader(samples, batch_size=2, sampler=sampler, num_workers=1):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
