# SPDX-License-Identifier: MIT
"""Arrays of float32 on a GPU, made with the CUDA driver alone, for machines without PyTorch's."""

import ctypes as c
from array import array

cuda = c.CDLL("libcuda.so.1")
new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
    ("PyCapsule_New", c.pythonapi)
)


def call(name, *arguments):
    wide = [c.c_uint64(each) if isinstance(each, int) else each for each in arguments]
    result = getattr(cuda, name)(*wide)
    assert result == 0, f"{name} returned {result}"


def create(name, *arguments):
    """For a function that returns its result through its first argument."""
    result = c.c_uint64()
    call(name, c.byref(result), *arguments)
    return result.value


def use_gpu(ordinal):
    call("cuInit", 0)
    call("cuCtxSetCurrent", create("cuDevicePrimaryCtxRetain", ordinal))


class Stream:
    def __init__(self):
        self.handle = create("cuStreamCreate", 1)

    def __cuda_stream__(self):
        return 0, self.handle

    def block(self):
        """Hold back later work until the function that is returned is called."""
        flag = c.c_uint32.from_address(create("cuMemHostAlloc", 4, 2))
        flag.value = 0
        on_device = create("cuMemHostGetDevicePointer_v2", c.addressof(flag), 0)
        call("cuStreamWaitValue32_v2", self.handle, on_device, 1, 0)
        return lambda: setattr(flag, "value", 1)


def write(address, values):
    if values := array("f", values):
        call("cuMemcpyHtoD_v2", address, values.buffer_info()[0], 4 * len(values))


def read(address, count):
    if values := array("f", [0] * count):
        call("cuMemcpyDtoH_v2", values.buffer_info()[0], address, 4 * count)
    return values.tolist()


class Memory:
    """The double aborts if it is freed while queued work still uses it."""

    def __init__(self, values):
        self.count = len(values)
        self.address = create("cuMemAlloc_v2", 4 * self.count + 4)
        write(self.address, values)

    def tolist(self):
        return read(self.address, self.count)

    def __del__(self):
        call("cuMemFree_v2", self.address)


class InterfaceArray(Memory):
    def __init__(self, values, **fields):
        super().__init__(values)
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (self.address, False),
            "shape": (self.count,),
            "typestr": "<f4",
        } | fields


class DLManagedTensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("dimensions", c.c_int32),
        ("type", c.c_uint8 * 4),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.c_void_p),
        ("byte_offset", c.c_uint64),
        ("manager_and_deleter", c.c_void_p * 2),
    )


class DLPackArray(Memory):
    """A producer from before DLPack 1.0, as PyTorch 2.7 is. Its capsule keeps it alive."""

    DESTRUCTOR = c.CFUNCTYPE(None, c.c_void_p)(lambda capsule: DLPackArray.exported.pop(capsule))
    NAME = b"dltensor"
    exported = {}  # noqa: RUF012

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None):
        self.asked_for_stream = stream
        shape = c.pointer(c.c_int64(self.count))
        tensor = DLManagedTensor(self.address - 8, (2, 0), 1, (2, 32, 1, 0), shape, None, 8)
        capsule = new_capsule(c.addressof(tensor), self.NAME, c.cast(self.DESTRUCTOR, c.c_void_p))
        self.exported[id(capsule)] = self, tensor
        return capsule
