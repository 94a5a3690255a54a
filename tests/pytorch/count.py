# SPDX-License-Identifier: MIT
"""count.py GATE FOLDER: a rank that counts in the store and makes groups until the file GATE exists.

Then it saves a checkpoint in FOLDER, from a process of PyTorch's own. It knows nothing of rdzv.
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType

ADDS_PER_GROUP = 10


def count_until(gate):
    store = dist.distributed_c10d._get_default_store()
    tickets, is_open = [], torch.zeros(1)
    while not is_open:
        tickets += [store.add("tickets", 1) for _ in range(ADDS_PER_GROUP)]
        group = dist.new_group()
        is_open += gate.exists()
        dist.all_reduce(is_open, group=group)
        dist.destroy_process_group(group)
        print("made a group")

    # An add that was lost repeats a number, and one that was applied twice leaves a gap.
    everyone = [None] * dist.get_world_size()
    dist.all_gather_object(everyone, tickets)
    drawn = sorted(ticket for theirs in everyone for ticket in theirs)
    assert drawn == list(range(1, len(drawn) + 1)), drawn
    assert store.add("tickets", 0) == len(drawn)
    print(f"counted exactly to {len(drawn)}")


def save_and_load(folder):
    ranks = range(dist.get_world_size())
    mine = {f"of {dist.get_rank()}": torch.tensor([dist.get_rank() + 1])}
    in_a_process = AsyncCheckpointerType.PROCESS
    dcp.async_save(mine, checkpoint_id=folder, async_checkpointer_type=in_a_process).result()

    loaded = {f"of {rank}": torch.tensor([0]) for rank in ranks}
    dcp.load(loaded, checkpoint_id=folder)
    print("loaded", [value.item() for value in loaded.values()])


if __name__ == "__main__":
    dist.init_process_group("gloo")
    count_until(Path(sys.argv[1]))
    save_and_load(sys.argv[2])
    dist.destroy_process_group()
