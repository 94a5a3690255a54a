/* SPDX-License-Identifier: MIT */
/* Communicators and their collectives. Buffers come as addresses, which the caller keeps valid. */
#include "collectives/core/private.h"
#include "python/native/call.h"
#include "python/native/errors.h"

static enum rdzv_status release(void *comm, const char *reason, bool *in_use)
{
    return rdzv_comm_close(comm, reason, in_use);
}

const struct handle_kind comm_kind = {"communicator", release};

/* A device of -1 is the thread's current one. */
FUNCTION(comm_new)
{
    struct rdzv_comm_options options = RDZV_COMM_OPTIONS_INIT;
    struct call call = {.takes_turn = true};
    struct rdzv_comm *comm;
    int device;

    if (!PyArg_ParseTuple(arguments, "O&iiiLO&O&", to_group, &call.handle, &options.memory, &device,
                          &options.transport, &options.timeout_ms, to_size, &options.staging_size,
                          to_size, &options.memcpy_threshold) ||
        !call_begin_making(&call, &comm_kind, call.handle->parent))
        return NULL;

    struct rdzv_group *group = call.handle->pointer;
    enum rdzv_status status = device == -1 ? rdzv_comm_new(group, &options, &comm)
                                           : rdzv_comm_new_on(group, &options, device, &comm);
    return call_end_making(&call, status, comm);
}

FUNCTION(comm_split)
{
    struct call call = {.takes_turn = true};
    struct rdzv_comm *comm;
    int color, key;

    if (!PyArg_ParseTuple(arguments, "O&ii", to_comm, &call.handle, &color, &key) ||
        !call_begin_making(&call, &comm_kind, call.handle->parent))
        return NULL;

    enum rdzv_status status = rdzv_comm_split(call.handle->pointer, color, key, &comm);
    return call_end_making(&call, status, comm);
}

/* Gives a new handle its two dicts, and returns the rank and the size. */
FUNCTION(comm_adopt)
{
    struct handle *handle;
    PyObject *window_refs, *retained;

    if (!PyArg_ParseTuple(arguments, "O&O!O!", to_comm, &handle, &PyDict_Type, &window_refs,
                          &PyDict_Type, &retained) ||
        !handle_acquire(handle, false))
        return NULL;
    handle->window_refs = Py_NewRef(window_refs);
    handle->retained = Py_NewRef(retained);

    PyObject *result =
        Py_BuildValue("ii", rdzv_comm_rank(handle->pointer), rdzv_comm_size(handle->pointer));
    handle_put(handle, false);
    return result;
}

/* Every collective's arguments begin with the communicator and the stream. */
#define BEGIN_COLLECTIVE(call, stream, format, ...)                                             \
    (PyArg_ParseTuple(arguments, "O&O&" format, to_comm, &(call).handle, to_pointer, &(stream), \
                      ##__VA_ARGS__) &&                                                         \
     call_begin(&(call)))

FUNCTION(comm_barrier)
{
    struct call call = {.takes_turn = true};
    void *stream;

    if (!BEGIN_COLLECTIVE(call, stream, ""))
        return NULL;
    return call_end_none(&call, rdzv_barrier(call.handle->pointer, stream));
}

static PyObject *move_with_root(PyObject *arguments, __typeof__(rdzv_broadcast) *move)
{
    struct call call = {.takes_turn = true};
    void *stream, *send, *recv;
    size_t size;
    int root;

    if (!BEGIN_COLLECTIVE(call, stream, "O&O&O&i", to_pointer, &send, to_pointer, &recv, to_size,
                          &size, &root))
        return NULL;
    return call_end_none(&call, move(call.handle->pointer, send, recv, size, root, stream));
}

FUNCTION(comm_broadcast)
{
    return move_with_root(arguments, rdzv_broadcast);
}

FUNCTION(comm_scatter)
{
    return move_with_root(arguments, rdzv_scatter);
}

FUNCTION(comm_gather)
{
    return move_with_root(arguments, rdzv_gather);
}

static PyObject *move_among_all(PyObject *arguments, __typeof__(rdzv_all_gather) *move)
{
    struct call call = {.takes_turn = true};
    void *stream, *send, *recv;
    size_t size;

    if (!BEGIN_COLLECTIVE(call, stream, "O&O&O&", to_pointer, &send, to_pointer, &recv, to_size,
                          &size))
        return NULL;
    return call_end_none(&call, move(call.handle->pointer, send, recv, size, stream));
}

FUNCTION(comm_all_gather)
{
    return move_among_all(arguments, rdzv_all_gather);
}

FUNCTION(comm_all_to_all)
{
    return move_among_all(arguments, rdzv_all_to_all);
}

/* The table has the send sizes, the send offsets, the receive sizes and the receive offsets. */
FUNCTION(comm_all_to_allv)
{
    struct call call = {.takes_turn = true};
    void *stream, *send, *recv;
    const size_t *table;

    if (!BEGIN_COLLECTIVE(call, stream, "O&O&O&", to_pointer, &send, to_pointer, &recv, to_pointer,
                          &table))
        return NULL;

    size_t ranks = (size_t)rdzv_comm_size(call.handle->pointer);
    return call_end_none(&call,
                         rdzv_all_to_allv(call.handle->pointer, send, table, table + ranks, recv,
                                          table + 2 * ranks, table + 3 * ranks, stream));
}

FUNCTION(comm_permute)
{
    struct call call = {.takes_turn = true};
    void *stream, *send, *recv, *targets;
    size_t size;

    if (!BEGIN_COLLECTIVE(call, stream, "O&O&O&O&", to_pointer, &send, to_pointer, &recv, to_size,
                          &size, to_pointer, &targets))
        return NULL;
    return call_end_none(&call,
                         rdzv_permute(call.handle->pointer, send, recv, size, targets, stream));
}

FUNCTION(comm_sendrecv)
{
    struct call call = {.takes_turn = true};
    void *stream, *send, *recv;
    size_t send_size, recv_size;
    int to, from;

    if (!BEGIN_COLLECTIVE(call, stream, "O&O&iO&O&i", to_pointer, &send, to_size, &send_size, &to,
                          to_pointer, &recv, to_size, &recv_size, &from))
        return NULL;
    return call_end_none(&call, rdzv_sendrecv(call.handle->pointer, send, send_size, to, recv,
                                              recv_size, from, stream));
}

static PyObject *reduce_among_all(PyObject *arguments, __typeof__(rdzv_all_reduce) *reduce)
{
    struct call call = {.takes_turn = true};
    void *stream, *send, *recv;
    size_t count;
    int type, reduction;

    if (!BEGIN_COLLECTIVE(call, stream, "O&O&O&ii", to_pointer, &send, to_pointer, &recv, to_size,
                          &count, &type, &reduction))
        return NULL;
    return call_end_none(&call,
                         reduce(call.handle->pointer, send, recv, count, type, reduction, stream));
}

FUNCTION(comm_all_reduce)
{
    return reduce_among_all(arguments, rdzv_all_reduce);
}

FUNCTION(comm_reduce_scatter)
{
    return reduce_among_all(arguments, rdzv_reduce_scatter);
}

FUNCTION(comm_reduce)
{
    struct call call = {.takes_turn = true};
    void *stream, *send, *recv;
    size_t count;
    int type, reduction, root;

    if (!BEGIN_COLLECTIVE(call, stream, "O&O&O&iii", to_pointer, &send, to_pointer, &recv, to_size,
                          &count, &type, &reduction, &root))
        return NULL;
    return call_end_none(
        &call, rdzv_reduce(call.handle->pointer, send, recv, count, type, reduction, root, stream));
}

FUNCTION(comm_wait)
{
    struct call call = {.drives = true};
    void *stream;
    long long timeout_ms;

    if (!BEGIN_COLLECTIVE(call, stream, "L", &timeout_ms))
        return NULL;
    return call_end_none(&call, rdzv_comm_wait(call.handle->pointer, stream, timeout_ms));
}

FUNCTION(comm_advance_mark)
{
    struct call call = {.drives = true};
    void *stream;

    if (!BEGIN_COLLECTIVE(call, stream, ""))
        return NULL;

    bool advanced = rdzv_comm_advance_mark(call.handle->pointer, stream);
    return call_end(&call, RDZV_OK) ? PyBool_FromLong(advanced) : NULL;
}

FUNCTION(comm_refuse)
{
    struct call call = {.takes_turn = true};
    const char *operation, *reason;

    if (!PyArg_ParseTuple(arguments, "O&sy", to_comm, &call.handle, &operation, &reason) ||
        !call_begin(&call))
        return NULL;
    return call_end_none(&call, rdzv_comm_refuse(call.handle->pointer, operation, reason));
}

FUNCTION(comm_set_transport)
{
    struct call call = {.drives = true};
    int transport;

    if (!PyArg_ParseTuple(arguments, "O&i", to_comm, &call.handle, &transport) ||
        !call_begin(&call))
        return NULL;
    return call_end_none(&call, rdzv_comm_set_transport(call.handle->pointer, transport));
}

FUNCTION(comm_last_transport)
{
    struct call call = {.drives = true};

    if (!PyArg_ParseTuple(arguments, "O&", to_comm, &call.handle) || !call_begin(&call))
        return NULL;

    enum rdzv_transport transport = rdzv_comm_last_transport(call.handle->pointer);
    return call_end(&call, RDZV_OK) ? PyLong_FromLong(transport) : NULL;
}

FUNCTION(comm_abort)
{
    struct call call = {0};
    const char *reason;

    if (!PyArg_ParseTuple(arguments, "O&y", to_comm, &call.handle, &reason) || !call_begin(&call))
        return NULL;
    return call_end_none(&call, rdzv_comm_abort(call.handle->pointer, *reason ? reason : NULL));
}

FUNCTION(comm_status)
{
    struct call call = {0};

    if (!PyArg_ParseTuple(arguments, "O&", to_comm, &call.handle) || !call_begin(&call))
        return NULL;
    return call_end_none(&call, rdzv_comm_status(call.handle->pointer));
}

static void call_back(void *callback, enum rdzv_status status, const char *message)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *error = error_new(status, message, rdzv_last_failure());

    is_in_callback = true;

    PyObject *result = error ? PyObject_CallFunctionObjArgs(callback, error, NULL) : NULL;
    if (!result)
        PyErr_WriteUnraisable(callback);
    Py_XDECREF(result);
    Py_XDECREF(error);
    is_in_callback = false;
    PyGILState_Release(state);
}

/* The caller keeps the callback alive. */
FUNCTION(comm_on_failure)
{
    struct call call = {.drives = true};
    PyObject *callback;

    if (!PyArg_ParseTuple(arguments, "O&O", to_comm, &call.handle, &callback) || !call_begin(&call))
        return NULL;
    return call_end_none(&call,
                         rdzv_comm_on_failure(call.handle->pointer,
                                              callback == Py_None ? NULL : call_back, callback));
}

PyMethodDef comm_functions[] = {
    EXPORT(comm_new),           EXPORT(comm_split),          EXPORT(comm_adopt),
    EXPORT(comm_barrier),       EXPORT(comm_broadcast),      EXPORT(comm_scatter),
    EXPORT(comm_gather),        EXPORT(comm_all_gather),     EXPORT(comm_all_to_all),
    EXPORT(comm_all_to_allv),   EXPORT(comm_permute),        EXPORT(comm_sendrecv),
    EXPORT(comm_all_reduce),    EXPORT(comm_reduce_scatter), EXPORT(comm_reduce),
    EXPORT(comm_wait),          EXPORT(comm_advance_mark),   EXPORT(comm_refuse),
    EXPORT(comm_set_transport), EXPORT(comm_last_transport), EXPORT(comm_abort),
    EXPORT(comm_status),        EXPORT(comm_on_failure),     {0},
};
