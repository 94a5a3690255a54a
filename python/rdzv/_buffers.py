# SPDX-License-Identifier: MIT
"""Finds the memory behind an array, a tensor or any buffer, and keeps it from being freed.

It speaks the buffer protocol, DLPack and the CUDA Array Interface, and so imports no framework.
"""

import contextlib
import math
import re
import sys
from typing import Any, NamedTuple

from rdzv import _native
from rdzv._arguments import INT64_MAX, to_int, wrong_type
from rdzv._errors import InvalidArgument, InvalidType

# DLPack's numbers for devices, types and flags.
_HOST_DEVICES = 1, 3  # Ordinary memory, and memory that CUDA has page-locked.
_CUDA_DEVICES = 2, 13  # A GPU's memory, and managed memory.
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_READ_ONLY, _COPIED = 1, 2

# Both protocols number the default stream 1, where CUDA has 0.
_LEGACY_STREAM = 1

_TYPESTR_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex", "b": "bool"}
_FORMAT_KINDS = {"bhilqn": "int", "BHILQN": "uint", "efd": "float", "?": "bool"}
_NATIVE_ORDERS = "@=" + ("<" if sys.byteorder == "little" else ">!")

# The size of a type is the buffer's own, since that of "l" depends on the byte order's sign.
_KIND_OF_FORMAT = {
    order + code: kind
    for order in ["", *_NATIVE_ORDERS]
    for codes, kind in _FORMAT_KINDS.items()
    for code in codes
} | {"Zf": "complex", "Zd": "complex"}


class Buffer(NamedTuple):
    address: int
    nbytes: int
    itemsize: int
    rows: int
    """The length of its first dimension."""
    dtype: str | None
    """Such as "float32". None for plain bytes, which go with any type."""
    owner: object
    """Keeps the memory allocated."""


ABSENT = Buffer(0, 0, 1, 0, None, None)


def _name_type(kind: str, bits: int) -> str:
    return kind if kind == "bool" else f"{kind}{bits}"


def _check_access(name: str, contiguous: bool, read_only: bool, writes: bool) -> None:
    if not contiguous:
        raise InvalidArgument(
            f"{name} is not contiguous: replace it first, as by x = x.contiguous() or "
            "x = numpy.ascontiguousarray(x)"
        )
    if read_only and writes:
        raise InvalidArgument(f"{name} is read-only, but the call writes to it")


def _wrong_device(name: str, actual: str, memory: str) -> InvalidArgument:
    return InvalidArgument(
        f"{name} is {actual}, but the communicator has memory={memory!r}: move the one to the other"
    )


def _describe_device(device: int) -> str:
    if device in _HOST_DEVICES:
        return "in host memory"
    return "on a GPU" if device in _CUDA_DEVICES else f"on a device of DLPack's type {device}"


def _from_view(name: str, view: memoryview, writes: bool) -> Buffer:
    _check_access(name, view.c_contiguous, view.readonly, writes)
    dtype: str | None
    if view.format == "B" and not hasattr(view.obj, "dtype"):
        dtype = None
    elif kind := _KIND_OF_FORMAT.get(view.format):
        dtype = _name_type(kind, 8 * view.itemsize)
    elif "O" in re.sub(":[^:]*:", "", view.format):
        raise InvalidType(f"{name} holds Python objects, which mean nothing to another process")
    else:
        dtype = repr(view.format)
    rows = len(view) if view.ndim else 1
    return Buffer(_native.address_of(view), view.nbytes, view.itemsize, rows, dtype, view)


def _export(tensor: Any, stream: int | None) -> object:
    try:
        return tensor.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
    except TypeError:  # The specification's way to recognise a producer from before 1.0.
        return tensor.__dlpack__(stream=stream)


def _is_pytorchs(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _export_from_pytorch(tensor: Any, stream: int | None) -> object:
    """Makes up for what PyTorch's export does not check, or does not allow."""
    if hasattr(tensor, "to_local"):
        raise BufferError("it is a DTensor: pass x.to_local()")
    if tensor.is_neg():
        raise BufferError("its negation is pending: pass x.resolve_neg()")
    end = tensor.storage_offset() * tensor.itemsize + tensor.nbytes
    if end > tensor.untyped_storage().nbytes() and tensor.nbytes and tensor.is_contiguous():
        raise BufferError("its storage has been freed")
    # A parameter is refused otherwise. This also keeps the storage if the tensor gets another.
    tensor = tensor.detach()
    if stream is None:
        return _export(tensor, stream)
    with sys.modules["torch"].cuda.device(tensor.device):
        return _export(tensor, stream)


def forbid_resizing(value: Any) -> None:
    """PyTorch frees memory in resize_() whoever holds it, unless NumPy has ever had a view."""
    if _is_pytorchs(value):
        with contextlib.suppress(RuntimeError):  # There is no NumPy.
            sys.modules["torch"].ByteTensor().set_(value.untyped_storage()).numpy()


def _from_dlpack(name: str, tensor: Any, writes: bool, stream: int | None) -> Buffer:
    """`stream` is None for host memory. Otherwise the producer makes it wait for its own work."""
    devices, memory = (_HOST_DEVICES, "host") if stream is None else (_CUDA_DEVICES, "cuda")
    try:
        device = devices[0] if stream is None else tensor.__dlpack_device__()[0]
        if device in devices:
            capsule = (_export_from_pytorch if _is_pytorchs(tensor) else _export)(tensor, stream)
            address, count, rows, contiguous, element, device, flags = _native.read_dlpack(capsule)
    except Exception as error:
        raise InvalidArgument(f"{name} cannot be used: {error}") from error
    if device not in devices:
        raise _wrong_device(name, _describe_device(device), memory)
    _check_access(name, contiguous, bool(flags & (_READ_ONLY | _COPIED)), writes)

    code, bits, lanes = element
    if bits * lanes % 8:
        raise InvalidType(f"{name} has elements of {bits * lanes} bits: view it as bytes")
    dtype = _name_type(_DLPACK_KINDS.get(code, f"DLPack's type {code} of width "), bits)
    itemsize = bits * lanes // 8
    dtype += f"x{lanes}" if lanes > 1 else ""
    return Buffer(address, count * itemsize, itemsize, rows, dtype, capsule)


def _is_contiguous(shape: tuple[int, ...], strides: tuple[int, ...] | None, step: int) -> bool:
    if strides is None or 0 in shape:
        return True
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length != 1 and stride != step:
            return False
        step *= length
    return True


def _from_cuda_array(name: str, array: Any, interface: dict[str, Any], writes: bool) -> Buffer:
    shape, typestr = interface["shape"], interface["typestr"]
    address, read_only = interface["data"]
    if interface.get("mask") is not None:
        raise InvalidArgument(f"{name} has a mask")
    if not (match := re.fullmatch(r"([<>|=])([a-zV])(\d+)", typestr)):
        raise InvalidType(f"{name} has elements of the type {typestr!r}: view it as bytes")
    order, kind, itemsize = match[1], _TYPESTR_KINDS.get(match[2]), int(match[3])
    contiguous = _is_contiguous(shape, interface.get("strides"), itemsize)
    _check_access(name, contiguous, read_only, writes)

    is_native = order in _NATIVE_ORDERS + "|"
    dtype = _name_type(kind, 8 * itemsize) if kind and is_native else repr(typestr)
    rows = shape[0] if shape else 1
    return Buffer(address, math.prod(shape) * itemsize, itemsize, rows, dtype, array)


def _not_a_buffer(name: str, value: object) -> InvalidType:
    return wrong_type(name, value, "an array, a tensor or a buffer")


def on_host(name: str, value: Any, writes: bool) -> Buffer:
    try:
        view = memoryview(value)
    except (TypeError, ValueError, BufferError) as error:
        refusal = error.with_traceback(None)  # Which would keep the callers' variables alive.
    else:
        return _from_view(name, view, writes)
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(name, value, writes, None)
    if hasattr(value, "__cuda_array_interface__"):
        raise _wrong_device(name, "on a GPU", "host")
    if isinstance(refusal, TypeError):
        raise _not_a_buffer(name, value)
    raise InvalidArgument(f"{name} cannot be used: {refusal}")


def on_gpu(name: str, value: Any, writes: bool, stream: int) -> tuple[Buffer, int | None]:
    """Also returns a stream whose work on the buffer the caller must wait for, or None."""
    stream = stream or _LEGACY_STREAM
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(name, value, writes, stream), None
    if interface := getattr(value, "__cuda_array_interface__", None):
        busy = interface.get("stream")
        return _from_cuda_array(name, value, interface, writes), None if busy == stream else busy
    try:
        memoryview(value)
    except TypeError:
        raise _not_a_buffer(name, value) from None
    raise _wrong_device(name, "in host memory", "cuda")


def to_stream(stream: Any) -> int:
    """The cudaStream_t of a stream of PyTorch, CuPy or cuda.core. None is the default stream."""
    if stream is None:
        return 0
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    elif hasattr(stream, "cuda_stream"):
        stream = stream.cuda_stream
    elif hasattr(stream, "ptr"):
        stream = stream.ptr
    elif not isinstance(stream, int):
        raise wrong_type("stream", stream, "a CUDA stream or its address")
    return to_int("stream", stream, 0, INT64_MAX)
