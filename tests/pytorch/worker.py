# SPDX-License-Identifier: MIT
"""worker.py FOLDER: a worker of torchrun that costs little, since it does not import PyTorch.

It requires an empty job, meets the others through rdzv, and says where it is. Then it runs until
the file FOLDER/gate exists, or until it can remove FOLDER/fail-RANK, when it fails. If
FOLDER/fragile exists, it fails as soon as another rank is gone, as one in a collective does.
"""

import os
import socket
import sys
import time
from pathlib import Path

import rdzv

folder = Path(sys.argv[1])
with rdzv.Client() as client, client.join(resume_grace=0.001) as world:
    assert client.add("arrivals", 1) <= world.size, "an earlier attempt's key is there"
    assert world.rank == int(os.environ["RANK"])
    socket.create_connection((os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"])).close()
    world.barrier()
    restarts = os.environ["TORCHELASTIC_RESTART_COUNT"]
    print(
        f"rank {world.rank} of {world.size} in {client.job}, pid {os.getpid()}, restart {restarts}"
    )

    while not (folder / "gate").exists():
        if (order := folder / f"fail-{world.rank}").exists():
            order.unlink()
            os._exit(7)
        if (folder / "fragile").exists():
            world.raise_for_status()
        time.sleep(0.02)
