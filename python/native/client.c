/* SPDX-License-Identifier: MIT */
/* The client, its keys and its queues. */
#include "python/native/client.h"

#include "client/private.h"
#include "python/native/call.h"
#include "python/native/errors.h"

static enum rdzv_status release(void *client, const char *reason, bool *in_use)
{
    (void)reason, (void)in_use;
    rdzv_client_free(client);
    return RDZV_OK;
}

const struct handle_kind client_kind = {"client", release};

struct handle *client_handle_new(__typeof__(rdzv_client_new) *make,
                                 const struct rdzv_client_options *options)
{
    struct handle *handle = handle_new(&client_kind, NULL);
    struct rdzv_client *client;

    if (!handle)
        return NULL;

    /* With the GIL, which keeps other threads from changing the environment meanwhile. */
    enum rdzv_status status = make(options, &client);
    if (status != RDZV_OK) {
        Py_DECREF((PyObject *)handle);
        raise_status(status);
        return NULL;
    }
    handle->pointer = client;
    return handle;
}

/* Returns the handle, the endpoint and the job. */
FUNCTION(client_new)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;

    if (!PyArg_ParseTuple(arguments, "zzzzzLL", &options.endpoint, &options.job, &options.token,
                          &options.token_file, &options.relay, &options.timeout_ms,
                          &options.peer_timeout_ms))
        return NULL;

    struct handle *handle = client_handle_new(rdzv_client_new, &options);
    if (!handle)
        return NULL;
    return Py_BuildValue("Nyy", handle, rdzv_client_endpoint(handle->pointer),
                         rdzv_client_job(handle->pointer));
}

/* Keeps a daemon of this process from being collected before its client. */
FUNCTION(client_depend_on)
{
    struct handle *client, *server;
    PyObject *object;

    if (!PyArg_ParseTuple(arguments, "O&O", to_client, &client, &object) ||
        !(server = handle_of(object, &server_kind)))
        return NULL;
    Py_INCREF(object);
    client->server = server;
    return Py_NewRef(Py_None);
}

FUNCTION(client_connect)
{
    struct call call = {0};

    if (!PyArg_ParseTuple(arguments, "O&", to_client, &call.handle) || !call_begin(&call))
        return NULL;
    return call_end_none(&call, rdzv_client_connect(call.handle->pointer));
}

static PyObject *write_value(PyObject *arguments,
                             enum rdzv_status (*write)(struct rdzv_client *, struct rdzv_bytes,
                                                       struct rdzv_bytes))
{
    struct call call = {0};
    struct rdzv_bytes key, value;

    if (!PyArg_ParseTuple(arguments, "O&O&O&", to_client, &call.handle, to_bytes, &key, to_bytes,
                          &value) ||
        !call_begin(&call))
        return NULL;
    return call_end_none(&call, write(call.handle->pointer, key, value));
}

FUNCTION(client_set)
{
    return write_value(arguments, rdzv_set);
}

FUNCTION(client_append)
{
    return write_value(arguments, rdzv_append);
}

FUNCTION(client_push)
{
    return write_value(arguments, rdzv_push);
}

/* Parses a client and a key, and begins the call. */
static bool begin_with_key(struct call *call, PyObject *arguments, struct rdzv_bytes *key)
{
    return PyArg_ParseTuple(arguments, "O&O&", to_client, &call->handle, to_bytes, key) &&
           call_begin(call);
}

static PyObject *read_value(PyObject *arguments,
                            enum rdzv_status (*read)(struct rdzv_client *, struct rdzv_bytes,
                                                     struct rdzv_value *))
{
    struct call call = {0};
    struct rdzv_bytes key;
    struct rdzv_value value = {0};

    if (!begin_with_key(&call, arguments, &key))
        return NULL;
    return call_end_value(&call, read(call.handle->pointer, key, &value), &value);
}

FUNCTION(client_get)
{
    return read_value(arguments, rdzv_get);
}

FUNCTION(client_pop)
{
    return read_value(arguments, rdzv_pop);
}

static int to_optional_group(PyObject *object, void *out)
{
    return object == Py_None || to_group(object, out);
}

static struct rdzv_group *group_of(const struct call *call)
{
    return call->other ? call->other->pointer : NULL;
}

static PyObject *await_value(PyObject *arguments,
                             enum rdzv_status (*await)(struct rdzv_client *, struct rdzv_bytes,
                                                       struct rdzv_group *, int64_t,
                                                       struct rdzv_value *))
{
    struct call call = {0};
    struct rdzv_bytes key;
    struct rdzv_value value = {0};
    long long timeout_ms;

    if (!PyArg_ParseTuple(arguments, "O&O&O&L", to_client, &call.handle, to_bytes, &key,
                          to_optional_group, &call.other, &timeout_ms) ||
        !call_begin(&call))
        return NULL;
    return call_end_value(
        &call, await(call.handle->pointer, key, group_of(&call), timeout_ms, &value), &value);
}

FUNCTION(client_get_wait)
{
    return await_value(arguments, rdzv_get_wait);
}

FUNCTION(client_pop_wait)
{
    return await_value(arguments, rdzv_pop_wait);
}

FUNCTION(client_add)
{
    struct call call = {0};
    struct rdzv_bytes key;
    long long delta;
    int64_t sum;

    if (!PyArg_ParseTuple(arguments, "O&O&L", to_client, &call.handle, to_bytes, &key, &delta) ||
        !call_begin(&call) || !call_end(&call, rdzv_add(call.handle->pointer, key, delta, &sum)))
        return NULL;
    return PyLong_FromLongLong(sum);
}

FUNCTION(client_delete)
{
    struct call call = {0};
    struct rdzv_bytes key;

    if (!begin_with_key(&call, arguments, &key))
        return NULL;
    return call_end_none(&call, rdzv_delete(call.handle->pointer, key));
}

FUNCTION(client_queue_length)
{
    struct call call = {0};
    struct rdzv_bytes key;
    size_t length;

    if (!begin_with_key(&call, arguments, &key) ||
        !call_end(&call, rdzv_queue_length(call.handle->pointer, key, &length)))
        return NULL;
    return PyLong_FromSize_t(length);
}

FUNCTION(client_list_keys)
{
    struct call call = {0};
    struct rdzv_bytes prefix;
    struct rdzv_value *keys = NULL;
    size_t count = 0;

    if (!begin_with_key(&call, arguments, &prefix))
        return NULL;

    enum rdzv_status status = rdzv_list_keys(call.handle->pointer, prefix, &keys, &count);
    return call_end_values(&call, status, keys, count);
}

FUNCTION(client_compare_set)
{
    struct call call = {0};
    struct rdzv_bytes key, expected, desired;
    PyObject *given;
    bool stored = false;

    if (!PyArg_ParseTuple(arguments, "O&O&OO&", to_client, &call.handle, to_bytes, &key, &given,
                          to_bytes, &desired) ||
        (given != Py_None && !to_bytes(given, &expected)) || !call_begin(&call))
        return NULL;

    enum rdzv_status status = rdzv_compare_set(
        call.handle->pointer, key, given == Py_None ? NULL : &expected, desired, &stored, NULL);
    return call_end(&call, status) ? PyBool_FromLong(stored) : NULL;
}

struct list {
    struct rdzv_bytes *items;
    size_t count;
};

/* From a tuple, which no other thread can change. Release list->items with PyMem_Free(). */
static int to_list(PyObject *tuple, void *out)
{
    struct list *list = out;
    Py_ssize_t count = PyTuple_Size(tuple);

    if (count < 0)
        return 0;
    list->count = (size_t)count;
    list->items = PyMem_Calloc(list->count, sizeof(*list->items));
    if (!list->items)
        return PyErr_NoMemory() != NULL;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!to_bytes(PyTuple_GetItem(tuple, i), &list->items[i]))
            return 0;
    }
    return 1;
}

FUNCTION(client_wait)
{
    struct call call = {0};
    struct list keys = {0};
    long long timeout_ms;
    PyObject *result = NULL;

    if (PyArg_ParseTuple(arguments, "O&O&O&L", to_client, &call.handle, to_list, &keys,
                         to_optional_group, &call.other, &timeout_ms) &&
        call_begin(&call))
        result = call_end_none(&call, rdzv_wait(call.handle->pointer, keys.items, keys.count,
                                                group_of(&call), timeout_ms));
    PyMem_Free(keys.items);
    return result;
}

FUNCTION(client_check)
{
    struct call call = {0};
    struct list keys = {0};
    bool all_present;
    PyObject *result = NULL;

    if (PyArg_ParseTuple(arguments, "O&O&", to_client, &call.handle, to_list, &keys) &&
        call_begin(&call) &&
        call_end(&call, rdzv_check(call.handle->pointer, keys.items, keys.count, &all_present)))
        result = PyBool_FromLong(all_present);
    PyMem_Free(keys.items);
    return result;
}

FUNCTION(client_multi_get)
{
    struct call call = {0};
    struct list keys = {0};
    struct rdzv_value *values = NULL;
    PyObject *result = NULL;

    if (PyArg_ParseTuple(arguments, "O&O&", to_client, &call.handle, to_list, &keys) &&
        call_begin(&call)) {
        enum rdzv_status status =
            rdzv_multi_get(call.handle->pointer, keys.items, keys.count, &values);

        result = call_end_values(&call, status, values, keys.count);
    }
    PyMem_Free(keys.items);
    return result;
}

/* The tuple has all the keys, and then as many values. */
FUNCTION(client_multi_set)
{
    struct call call = {0};
    struct list both = {0};
    PyObject *result = NULL;

    if (PyArg_ParseTuple(arguments, "O&O&", to_client, &call.handle, to_list, &both) &&
        call_begin(&call))
        result = call_end_none(&call, rdzv_multi_set(call.handle->pointer, both.items,
                                                     both.items + both.count / 2, both.count / 2));
    PyMem_Free(both.items);
    return result;
}

PyMethodDef client_functions[] = {
    EXPORT(client_new),          EXPORT(client_depend_on),
    EXPORT(client_connect),      EXPORT(client_set),
    EXPORT(client_append),       EXPORT(client_push),
    EXPORT(client_get),          EXPORT(client_pop),
    EXPORT(client_get_wait),     EXPORT(client_pop_wait),
    EXPORT(client_add),          EXPORT(client_delete),
    EXPORT(client_queue_length), EXPORT(client_list_keys),
    EXPORT(client_compare_set),  EXPORT(client_wait),
    EXPORT(client_check),        EXPORT(client_multi_get),
    EXPORT(client_multi_set),    {0},
};
