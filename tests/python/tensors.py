# SPDX-License-Identifier: MIT
"""tensors.py DEVICE checks one rank's calls on PyTorch's tensors. DEVICE is cuda or cpu.

The GPU bundle runs it under rdzv-run --torch. With cpu, CI checks the script itself.
"""

import contextlib
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import hang
import operations
import rdzv
import torch

COUNT = 1 << 18


def choose_device(kind, world):
    if kind == "cpu":
        return torch.device("cpu")
    gpus = torch.cuda.device_count()
    if gpus < world.size:
        # NCCL lets two ranks share a GPU only if it takes them for different hosts.
        os.environ["NCCL_HOSTID"] = f"{socket.gethostname()}-{world.rank}"
        os.environ |= {"NCCL_NET": "Socket", "NCCL_P2P_DISABLE": "1", "NCCL_SHM_DISABLE": "1"}
    torch.cuda.set_device(world.rank % gpus)
    return torch.device("cuda", world.rank % gpus)


def check_all_to_all(comm, send, stream):
    """The kernels that fill and check the buffers are queued on both sides of the call."""
    ranks = torch.arange(comm.size, dtype=send.dtype, device=send.device).repeat_interleave(COUNT)
    for step in range(3):
        torch.add(ranks, 100 * comm.rank + 10000 * step, out=send)
        recv = torch.empty_like(send)
        comm.all_to_all(send, recv, stream=stream)
        matches = (recv == 100 * ranks + comm.rank + 10000 * step).all()
        comm.wait(stream)
        assert matches, f"all_to_all is wrong on rank {comm.rank} in step {step}"
    assert comm.last_transport == "memcpy", comm.last_transport


def check_windows(comm, device, stream):
    send = torch.empty(comm.size * COUNT, dtype=torch.int32, device=device)
    check_all_to_all(comm, send, stream)
    with comm.window(4 * len(send)) as window:
        if device.type == "cuda":
            shared = torch.as_tensor(window.buffer, device=device).view(torch.int32)
        else:
            shared = torch.frombuffer(window.buffer, dtype=torch.int32)
        assert shared.data_ptr() == window.address, "the window was copied"
        check_all_to_all(comm, shared, stream)
    assert torch.equal(shared, send), "the tensor has not outlived its window"
    if device.type == "cuda":
        with comm.register(send):
            check_all_to_all(comm, send, stream)


def check_refusal(comm, device):
    square = torch.ones(2, 2, device=device)
    try:
        comm.broadcast(square.t() if comm.rank == 0 else square)
    except rdzv.InvalidArgument as error:
        assert "not contiguous" in str(error), error
    else:
        raise AssertionError("a transposed tensor was accepted")


def main(kind):
    with rdzv.Client() as client, client.join() as world:
        device = choose_device(kind, world)
        memory, stream = ("cuda", torch.cuda.Stream()) if kind == "cuda" else ("host", None)

        def make(values):
            return torch.tensor(values, dtype=torch.bfloat16, device=device)

        with rdzv.Communicator(world, memory=memory, transport="memcpy") as comm:
            check_windows(comm, device, None)
            with torch.cuda.stream(stream) if stream else contextlib.nullcontext():
                check_windows(comm, device, stream)
            check_refusal(comm, device)
            with ThreadPoolExecutor() as new_thread:  # Its current GPU is 0.
                new_thread.submit(check_windows, comm, device, None).result()
            # The tensors are made on the default stream, for which the call's must wait.
            operations.check_all(comm, make, torch.Tensor.tolist, stream)
        if world.rank == 0:
            print(f"PyTorch {torch.__version__} on {kind}: {world.size} ranks are right")
    hang.check(device)


if __name__ == "__main__":
    main(sys.argv[1])
