# SPDX-License-Identifier: MIT
"""Makes calls of torch.distributed hang, and requires that `job show` names the late rank.

On a GPU, this reads NCCL's flight recorder while NCCL's kernels wait. tensors.py calls it.
"""

import json
import os
import subprocess
import time

import torch
import torch.distributed as dist
from rdzv import _programs

# Only a failure reaches it.
HANG_SECONDS = 60


def wait_until_named(operation):
    argv = [_programs.path("store-cli"), "--json", "job", "show", os.environ["RDZV_JOB"]]
    deadline = time.monotonic() + HANG_SECONDS
    while True:
        report = json.loads(subprocess.run(argv, stdout=subprocess.PIPE, check=True).stdout)
        stuck = report["stuck"] or {"operation": "", "missing": []}
        missing = [each["rank"] for each in stuck["missing"]]
        if stuck["operation"].startswith(operation) and missing == [dist.get_rank()]:
            print(f"A hang in {dist.get_backend()}: {report['verdict'][0]}", flush=True)
            return
        assert time.monotonic() < deadline, f"no hang in {operation} was reported: {report}"
        time.sleep(0.2)


def check(device):
    # Older releases of PyTorch record nothing by default.
    os.environ.setdefault("TORCH_NCCL_TRACE_BUFFER_SIZE", "2000")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    late, tensor = size - 1, torch.ones(1, device=device)

    # The first time, NCCL connects the ranks, and records nothing until it has.
    for is_late in False, rank == late:
        if is_late:
            wait_until_named("all_reduce")
        dist.all_reduce(tensor)
        tensor.item()
        if is_late:
            wait_until_named("receive")
        if rank == late:
            dist.send(tensor, 0)
        elif rank == 0:
            dist.recv(tensor, late)
        tensor.item()
    assert tensor.item() == size**2, tensor
    dist.destroy_process_group()
