# SPDX-License-Identifier: MIT
"""Checks that a call's buffers fit each other. The C library gets only their addresses."""

from itertools import accumulate

from rdzv._arguments import INT64_MAX, to_choice, to_int
from rdzv._buffers import Buffer
from rdzv._errors import InvalidArgument, InvalidType

# In the order of the C enums.
_OPS = "sum", "prod", "max", "min", "avg"
_TYPES = (
    *("int8", "uint8", "int32", "uint32", "int64", "uint64"),
    *("float16", "float32", "float64", "bfloat16"),
)


def _describe(buffer: Buffer) -> str:
    if buffer.dtype is None:
        return f"{buffer.nbytes} bytes"
    return f"{buffer.nbytes // buffer.itemsize} elements of {buffer.dtype}"


def check_fit(
    name: str, buffer: Buffer, base_name: str, base: Buffer, times: int | None = 1
) -> None:
    """Require the type of `base`, and so many times its size, unless `times` is None."""
    if buffer.dtype != base.dtype and buffer.dtype and base.dtype:
        raise InvalidType(f"{name} holds {buffer.dtype}, but {base_name} holds {base.dtype}")
    if times is not None and buffer.nbytes != base.nbytes * times:
        rule = "as large as" if times == 1 else f"{times} times as large as"
        raise InvalidArgument(
            f"{name} has the wrong size: it has {_describe(buffer)}, but must be {rule} "
            f"{base_name}, which has {_describe(base)}"
        )


def share_of(name: str, buffer: Buffer, ranks: int) -> int:
    """The bytes in a share."""
    if buffer.nbytes % (buffer.itemsize * ranks):
        raise InvalidArgument(
            f"{name} has the wrong size: {_describe(buffer)} cannot be divided among {ranks} ranks"
        )
    return buffer.nbytes // ranks


def to_reduction(source: Buffer, target: Buffer, op: str) -> tuple[int, int, int]:
    """The elements of the result, their type and the operation."""
    typed = source if source.dtype else target
    dtype = typed.dtype or "uint8"
    if dtype not in _TYPES:
        raise InvalidType(f"{dtype} cannot be reduced: use one of {', '.join(_TYPES)}")
    count, rest = divmod(target.nbytes, typed.itemsize)
    if rest:
        raise InvalidArgument(f"recv has the wrong size: {target.nbytes} bytes for {dtype}")
    return count, _TYPES.index(dtype), to_choice("op", op, _OPS)


def lay_out_parts(
    name: str, buffer: Buffer, counts: list[int], offsets: list[int] | None
) -> list[int]:
    """The sizes of an all-to-allv's parts and then their offsets, in bytes."""
    counts = [to_int(f"an entry of {name}_counts", count, 0, INT64_MAX) for count in counts]
    if offsets is None:
        offsets = [0, *accumulate(counts[:-1])]
    offsets = [to_int(f"an entry of {name}_offsets", offset, 0, INT64_MAX) for offset in offsets]
    for rank, (count, offset) in enumerate(zip(counts, offsets, strict=True)):
        if offset + count > buffer.rows:
            raise InvalidArgument(
                f"{name} has the wrong size: its first dimension is {buffer.rows}, but the part of "
                f"rank {rank} ends at {offset + count}"
            )
    row = buffer.nbytes // max(buffer.rows, 1)
    return [rows * row for rows in counts + offsets]
