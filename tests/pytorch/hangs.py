# SPDX-License-Identifier: MIT
"""hangs.py FOLDER SCENE... plays scenes on four ranks. A byte in the FIFO FOLDER/gate ends a hang.

A comment names each line that a diagnosis must show.
"""

import ctypes
import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

FOLDER, RANK = Path(sys.argv[1]), int(os.environ["RANK"])
GATE = os.open(FOLDER / "gate", os.O_RDWR)


def step(group=None):
    dist.all_reduce(torch.ones(4), group=group)


class Samples(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        if RANK == 2 and index == 3:
            os.read(GATE, 1)  # stuck_loader
        return torch.ones(4)


def stuck_loader():
    model = DistributedDataParallel(torch.nn.Linear(4, 1))
    for batch in DataLoader(Samples(), num_workers=1):
        model(batch).sum().backward()


def late_behind_two_groups():
    """Rank 0 waits for rank 1, which waits in another kind of group for rank 3."""
    rows, _ = dist.new_subgroups_by_enumeration([[0, 1], [2, 3]])
    columns, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
    step(rows)
    if RANK == 3:
        os.read(GATE, 1)  # late_behind_two_groups
    step(columns)
    step(rows)


def holds_gil():
    if RANK == 1:
        ctypes.PyDLL(None).read(GATE, ctypes.create_string_buffer(1), 1)  # holds_gil
    step()


def stopped():
    if RANK == 3:
        os.kill(os.getpid(), signal.SIGSTOP)  # stopped
    step()


def lone_barrier():
    if RANK == 0:
        dist.barrier()  # lone_barrier
    step()


def mismatch():
    if RANK == 2:
        dist.broadcast(torch.ones(4), 0)  # mismatch
    else:
        step()


def slow():
    """First each step waits for rank 1. Then ranks 0 and 1 wait long, for a pair that works."""
    pair = dist.new_group([2, 3])
    for _ in range(3):
        time.sleep(1.3 if RANK == 1 else 0)
        step()
    for _ in range(20 if RANK >= 2 else 0):
        time.sleep(0.25)
        step(pair)
    dist.barrier()


def checkpoint():
    """Meanwhile a side thread waits for a key, as for a notice of preemption."""
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    listener = threading.Thread(target=store.wait, args=(["saved"],))
    listener.start()
    time.sleep(5)
    step()
    dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])).set("saved", "")
    listener.join()


def overlap():
    """Rank 0 posts a barrier long before the others, and works on as they do."""
    work = dist.barrier(async_op=True) if RANK == 0 else None
    for _ in range(50):
        time.sleep(0.1)
    (work or dist.barrier(async_op=True)).wait()


def main():
    # On a busy machine, the ranks' imports can end further apart than a test's --hang-timeout.
    (FOLDER / f"imported{RANK}").touch()
    while len(list(FOLDER.glob("imported*"))) < 4:
        time.sleep(0.02)
    scenes = sys.argv[2:]
    if scenes[0] == "late_for_init":
        print(f"rank {RANK} (pid {os.getpid()}) begins {scenes.pop(0)}")
        if RANK == 1:
            os.read(GATE, 1)  # late_for_init
    dist.init_process_group("gloo")
    for scene in scenes:
        step()
        print(f"rank {RANK} (pid {os.getpid()}) begins {scene}")
        globals()[scene]()


if __name__ == "__main__":
    main()
