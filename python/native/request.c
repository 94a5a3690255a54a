/* SPDX-License-Identifier: MIT */
/* Tagged messages. A request's outcome is kept with it, so that a Ctrl-C cannot lose it. */
#include <rdzv/coll.h>

#include "python/native/call.h"
#include "python/native/errors.h"

static const char request_name[] = "rdzv.request";

struct request {
    struct rdzv_request *pending; /* The communicator's to free. NULL before and afterwards. */
    enum rdzv_status status;
    size_t count, sizes[RDZV_RECV_BUFFERS_MAX];
};

static void free_request(PyObject *capsule)
{
    PyMem_Free(PyCapsule_GetPointer(capsule, request_name));
}

static int to_request(PyObject *capsule, void *out)
{
    return (*(struct request **)out = PyCapsule_GetPointer(capsule, request_name)) != NULL;
}

FUNCTION(request_new)
{
    struct request *request = PyMem_Calloc(1, sizeof(*request));
    PyObject *capsule = request ? PyCapsule_New(request, request_name, free_request) : NULL;

    (void)arguments;
    if (capsule)
        return capsule;
    PyMem_Free(request);
    return PyErr_NoMemory();
}

FUNCTION(request_send)
{
    struct call call = {.drives = true};
    struct request *request;
    void *data;
    size_t size;
    int to, tag;

    if (!PyArg_ParseTuple(arguments, "O&O&i(O&O&i)", to_comm, &call.handle, to_request, &request,
                          &to, to_pointer, &data, to_size, &size, &tag) ||
        !call_begin(&call))
        return NULL;
    request->count = 1;
    return call_end_none(&call,
                         rdzv_isend(call.handle->pointer, data, size, to, tag, &request->pending));
}

/* The tuple has an address, a capacity and a tag for each buffer. */
FUNCTION(request_receive)
{
    struct call call = {.drives = true};
    struct rdzv_recv_buffer buffers[RDZV_RECV_BUFFERS_MAX];
    struct request *request;
    PyObject *tuple;
    int from;

    if (!PyArg_ParseTuple(arguments, "O&O&iO!", to_comm, &call.handle, to_request, &request, &from,
                          &PyTuple_Type, &tuple))
        return NULL;

    /* The library refuses a larger count before it looks at the buffers. */
    request->count = (size_t)PyTuple_Size(tuple);
    for (size_t i = 0; i < request->count && i < RDZV_RECV_BUFFERS_MAX; i++) {
        if (!PyArg_ParseTuple(PyTuple_GetItem(tuple, (Py_ssize_t)i), "O&O&i", to_pointer,
                              &buffers[i].data, to_size, &buffers[i].capacity, &buffers[i].tag))
            return NULL;
    }
    if (!call_begin(&call))
        return NULL;
    return call_end_none(&call, rdzv_irecv_grouped(call.handle->pointer, buffers, request->count,
                                                   from, &request->pending));
}

static PyObject *outcome(const struct request *request)
{
    if (request->pending)
        return Py_NewRef(Py_None);
    if (request->status != RDZV_OK)
        return raise_message(request->status, rdzv_strerror(request->status));

    PyObject *sizes = PyList_New((Py_ssize_t)request->count);
    for (size_t i = 0; sizes && i < request->count; i++) {
        PyObject *size = PyLong_FromSize_t(request->sizes[i]);

        if (!size || PyList_SetItem(sizes, (Py_ssize_t)i, size) != 0)
            Py_CLEAR(sizes);
    }
    return sizes;
}

/* Returns the sizes of the messages, or None if the request is still pending. */
FUNCTION(request_advance)
{
    struct call call = {.drives = true};
    struct request *request;
    int waits;
    long long timeout_ms;

    if (!PyArg_ParseTuple(arguments, "O&O&pL", to_comm, &call.handle, to_request, &request, &waits,
                          &timeout_ms))
        return NULL;
    if (!request->pending)
        return outcome(request);
    if (!call_begin(&call))
        return NULL;

    /* Other threads read the request with the GIL, so the library gets a copy. */
    struct request copy = *request;
    copy.status = waits ? rdzv_request_wait(&copy.pending, timeout_ms, copy.sizes)
                        : rdzv_request_test(&copy.pending, copy.sizes);

    bool succeeded = call_end(&call, copy.status);
    *request = copy;
    return succeeded ? outcome(request) : NULL;
}

FUNCTION(request_is_pending)
{
    struct request *request;

    if (!PyArg_ParseTuple(arguments, "O&", to_request, &request))
        return NULL;
    return PyBool_FromLong(request->pending != NULL);
}

PyMethodDef request_functions[] = {
    EXPORT(request_new),     EXPORT(request_send),       EXPORT(request_receive),
    EXPORT(request_advance), EXPORT(request_is_pending), {0},
};
