# SPDX-License-Identifier: MIT
"""Runs every collective on one rank, and compares its result with what lists give.

make(numbers) returns a buffer that holds them, and read(buffer) returns them as a list.
"""

import math

COUNT = 6


def numbers(rank, count=COUNT):
    """Small, so that even bfloat16 and int8 hold their sums and products among 3 ranks."""
    return [(rank * 7 + i * i + i // 3) % 5 for i in range(count)]


def share(values, rank):
    return values[rank * COUNT : (rank + 1) * COUNT]


def joined(parts):
    return [value for part in parts for value in part]


def check_all(comm, make, read, stream=None):
    me, ranks, root = comm.rank, range(comm.size), comm.size - 1
    whole = COUNT * comm.size

    def check(name, result, expected):
        comm.wait(stream)
        assert read(result) == expected, f"{name} on rank {me}: {read(result)} != {expected}"

    def blank(count=COUNT):
        return make([9] * count)

    comm.barrier(stream=stream)

    comm.broadcast(result := make(numbers(me)), root, stream=stream)
    check("broadcast", result, numbers(root))

    send = make(numbers(me, whole)) if me == root else None
    comm.scatter(send, result := blank(), root, stream=stream)
    check("scatter", result, share(numbers(root, whole), me))

    result = blank(whole)
    comm.gather(make(numbers(me)), result if me == root else None, root, stream=stream)
    check("gather", result, joined(map(numbers, ranks)) if me == root else [9] * whole)

    comm.all_gather(make(numbers(me)), result := blank(whole), stream=stream)
    check("all_gather", result, joined(map(numbers, ranks)))

    comm.all_to_all(make(numbers(me, whole)), result := blank(whole), stream=stream)
    check("all_to_all", result, joined(share(numbers(rank, whole), me) for rank in ranks))

    # Rank i sends i + 2j elements to rank j.
    send = make(joined(numbers(me + to, me + 2 * to) for to in ranks))
    recv_counts = [rank + 2 * me for rank in ranks]
    result = blank(sum(recv_counts) + 1)
    comm.all_to_allv(send, [me + 2 * to for to in ranks], result, recv_counts, stream=stream)
    check("all_to_allv", result, [*joined(numbers(r + me, r + 2 * me) for r in ranks), 9])

    targets = [*ranks[1:], None]
    comm.permute(make(numbers(me)), result := blank(), targets, stream=stream)
    check("permute", result, numbers(me - 1) if me > 0 else [9] * COUNT)

    after, before = (me + 1) % comm.size, (me - 1) % comm.size
    result = blank(before + 1)
    comm.sendrecv(make(numbers(me, me + 1)), after, result, before, stream=stream)
    check("sendrecv", result, numbers(before, before + 1))

    columns = list(zip(*(numbers(rank, whole) for rank in ranks), strict=True))
    for op, combine in {"sum": sum, "prod": math.prod, "max": max, "min": min}.items():
        comm.all_reduce(result := make(numbers(me, whole)), op=op, stream=stream)
        check(f"all_reduce with {op}", result, [combine(column) for column in columns])
    sums = [sum(column) for column in columns]

    comm.all_reduce(make([comm.size * (me + 1) * 2]), result := blank(1), op="avg", stream=stream)
    check("all_reduce with avg", result, [comm.size * (comm.size + 1)])

    comm.reduce(result := make(numbers(me, whole)), root=root, stream=stream)
    check("reduce", result, sums if me == root else numbers(me, whole))

    comm.reduce_scatter(make(numbers(me, whole)), result := blank(), stream=stream)
    check("reduce_scatter", result, share(sums, me))
