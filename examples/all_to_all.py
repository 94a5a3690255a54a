# SPDX-License-Identifier: MIT
"""A checked all-to-all. Run it as: rdzv-run -n 4 python all_to_all.py

It uses the standard library's arrays. NumPy's and PyTorch's tensors are passed in the same way.
"""

import sys
from array import array

import rdzv

SHARE = 1024  # The elements that each rank sends to each.


def share(sender: int, receiver: int) -> list[int]:
    return [sender << 40 | receiver << 20 | i for i in range(SHARE)]


with rdzv.Client() as client, client.join() as world, rdzv.Communicator(world) as comm:
    ranks = range(comm.size)
    send = array("q", [value for peer in ranks for value in share(comm.rank, peer)])
    recv = array("q", [-1]) * len(send)
    comm.all_to_all(send, recv)

    expected = [value for peer in ranks for value in share(peer, comm.rank)]
    wrong = array("q", [sum(got != value for got, value in zip(recv, expected, strict=True))])
    comm.all_reduce(wrong)
    if comm.rank == 0:
        print(f"all-to-all among {comm.size} ranks: {wrong[0]} wrong elements")

sys.exit(1 if wrong[0] else 0)
