/* SPDX-License-Identifier: MIT */
/* Windows, which Python knows by the address of this rank's part. */
#include "collectives/core/private.h"
#include "python/native/call.h"

static const char ref_name[] = "rdzv.window_ref";

FUNCTION(window_alloc)
{
    struct call call = {.takes_turn = true};
    size_t size;
    void *base;

    if (!PyArg_ParseTuple(arguments, "O&O&", to_comm, &call.handle, to_size, &size) ||
        !call_begin(&call) ||
        !call_end(&call, rdzv_window_alloc(call.handle->pointer, size, &base)))
        return NULL;
    return PyLong_FromVoidPtr(base);
}

FUNCTION(window_register)
{
    struct call call = {.takes_turn = true};
    void *base;
    size_t size;

    if (!PyArg_ParseTuple(arguments, "O&O&O&", to_comm, &call.handle, to_pointer, &base, to_size,
                          &size) ||
        !call_begin(&call))
        return NULL;
    return call_end_none(&call, rdzv_window_register(call.handle->pointer, base, size));
}

FUNCTION(window_free)
{
    struct call call = {.takes_turn = true};
    void *base;

    if (!PyArg_ParseTuple(arguments, "O&O&", to_comm, &call.handle, to_pointer, &base) ||
        !call_begin(&call))
        return NULL;
    return call_end_none(&call, rdzv_window_free(call.handle->pointer, base));
}

/* Returns the address and the size of that rank's part. */
FUNCTION(window_peer)
{
    struct call call = {.drives = true};
    void *base, *part;
    size_t size;
    int rank;

    if (!PyArg_ParseTuple(arguments, "O&O&i", to_comm, &call.handle, to_pointer, &base, &rank) ||
        !call_begin(&call) ||
        !call_end(&call, rdzv_window_peer(call.handle->pointer, base, rank, &part, &size)))
        return NULL;
    return Py_BuildValue("Nn", PyLong_FromVoidPtr(part), (Py_ssize_t)size);
}

static void drop_ref(PyObject *capsule)
{
    struct rdzv_window_ref *ref = PyCapsule_GetPointer(capsule, ref_name);
    PyThreadState *thread = PyEval_SaveThread();

    rdzv_window_unref(ref);
    PyEval_RestoreThread(thread);
}

/* Returns an object that keeps the window's memory valid. */
FUNCTION(window_ref)
{
    struct call call = {.drives = true};
    struct rdzv_window_ref *ref;
    void *base;
    int with_peers;

    if (!PyArg_ParseTuple(arguments, "O&O&p", to_comm, &call.handle, to_pointer, &base,
                          &with_peers) ||
        !call_begin(&call))
        return NULL;

    bool succeeded = call_end(&call, rdzv_window_ref(call.handle->pointer, base, with_peers, &ref));
    PyObject *capsule = succeeded ? PyCapsule_New(ref, ref_name, drop_ref) : NULL;
    if (!capsule)
        rdzv_window_unref(ref);
    return capsule;
}

PyMethodDef window_functions[] = {
    EXPORT(window_alloc), EXPORT(window_register), EXPORT(window_free),
    EXPORT(window_peer),  EXPORT(window_ref),      {0},
};
