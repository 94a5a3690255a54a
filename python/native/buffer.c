/* SPDX-License-Identifier: MIT */
/* Reads what Python cannot: the address behind a memoryview, and the contents of a DLPack capsule.
 */
#include "python/native/module.h"

/*
 * Py_buffer joined the limited API only in 3.11. This older function is in the stable ABI for good,
 * but the headers deprecate it or leave it out.
 */
int as_read_buffer(PyObject *object, const void **address,
                   Py_ssize_t *size) __asm__("PyObject_AsReadBuffer");

/* The layouts that DLPack's specification fixes. */
struct dl_tensor {
    char *data;
    int32_t device_type, device_id;
    int32_t dimensions;
    uint8_t type_code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides; /* In elements. NULL strides mean C's order. */
    uint64_t byte_offset;
};

struct dl_versioned {
    uint32_t major, minor;
    void *manager, *deleter;
    uint64_t flags;
    struct dl_tensor tensor;
};

/* The address is valid until the view is released. */
FUNCTION(address_of)
{
    PyObject *view;
    const void *address;
    Py_ssize_t size;

    if (!PyArg_ParseTuple(arguments, "O!", &PyMemoryView_Type, &view) ||
        as_read_buffer(view, &address, &size) != 0)
        return NULL;
    return PyLong_FromVoidPtr((void *)address);
}

static PyObject *describe(const struct dl_tensor *tensor, uint64_t flags)
{
    long long count = 1;
    bool is_contiguous = true;

    for (int32_t i = tensor->dimensions - 1; i >= 0; i--) {
        if (tensor->strides && tensor->shape[i] != 1 && tensor->strides[i] != count)
            is_contiguous = false;
        if (__builtin_mul_overflow(count, tensor->shape[i], &count))
            return PyErr_Format(PyExc_BufferError, "the tensor has too many elements");
    }
    return Py_BuildValue("KLLi(iii)iK",
                         (unsigned long long)(uintptr_t)tensor->data + tensor->byte_offset, count,
                         (long long)(tensor->dimensions > 0 ? tensor->shape[0] : 1),
                         is_contiguous || count == 0, tensor->type_code, tensor->bits,
                         tensor->lanes, tensor->device_type, (unsigned long long)flags);
}

/*
 * Returns the address, the elements, the rows, whether they are contiguous, their type, the kind of
 * device, and the flags. The capsule is not consumed, so it goes on owning the tensor.
 */
FUNCTION(read_dlpack)
{
    PyObject *capsule;

    if (!PyArg_ParseTuple(arguments, "O", &capsule))
        return NULL;
    if (PyCapsule_IsValid(capsule, "dltensor"))
        return describe(PyCapsule_GetPointer(capsule, "dltensor"), 0);

    const struct dl_versioned *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (!managed)
        return NULL;
    if (managed->major != 1)
        return PyErr_Format(PyExc_BufferError, "DLPack's version is %u, not 1", managed->major);
    return describe(&managed->tensor, managed->flags);
}

PyMethodDef buffer_functions[] = {EXPORT(address_of), EXPORT(read_dlpack), {0}};
