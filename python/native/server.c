/* SPDX-License-Identifier: MIT */
/* The embedded daemon. */
#include <rdzv/server.h>

#include "python/native/errors.h"
#include "python/native/handle.h"

static enum rdzv_status release(void *server, const char *reason, bool *in_use)
{
    (void)reason, (void)in_use;
    rdzv_server_free(server);
    return RDZV_OK;
}

const struct handle_kind server_kind = {"server", release};

static bool check(enum rdzv_status status)
{
    if (status != RDZV_OK)
        raise_message(status, rdzv_server_errmsg());
    return status == RDZV_OK;
}

static bool configure(struct rdzv_server *server, PyObject *settings)
{
    for (Py_ssize_t i = 0; i < PyTuple_Size(settings); i++) {
        const char *name, *value;

        if (!PyArg_ParseTuple(PyTuple_GetItem(settings, i), "sy", &name, &value) ||
            !check(rdzv_server_set(server, name, value)))
            return false;
    }
    return true;
}

static bool start(struct rdzv_server *server)
{
    PyThreadState *thread = PyEval_SaveThread();
    enum rdzv_status status = rdzv_server_start(server);

    PyEval_RestoreThread(thread);
    return check(status);
}

static PyObject *list_endpoints(const struct rdzv_server *server)
{
    PyObject *list = PyList_New(0);

    for (size_t i = 0; list && rdzv_server_endpoint(server, i); i++) {
        PyObject *endpoint = PyUnicode_DecodeFSDefault(rdzv_server_endpoint(server, i));

        if (!endpoint || PyList_Append(list, endpoint) != 0)
            Py_CLEAR(list);
        Py_XDECREF(endpoint);
    }
    return list;
}

/* Takes a tuple of names and values. Returns the handle and the endpoints. */
FUNCTION(server_start)
{
    struct rdzv_server *server;
    PyObject *settings;

    if (!PyArg_ParseTuple(arguments, "O!", &PyTuple_Type, &settings) ||
        !check(rdzv_server_new(NULL, &server)))
        return NULL;

    PyObject *endpoints =
        configure(server, settings) && start(server) ? list_endpoints(server) : NULL;
    struct handle *handle = endpoints ? handle_new(&server_kind, NULL) : NULL;
    if (!handle) {
        Py_XDECREF(endpoints);
        rdzv_server_free(server);
        return NULL;
    }
    handle->pointer = server;
    return Py_BuildValue("NN", handle, endpoints);
}

PyMethodDef server_functions[] = {EXPORT(server_start), {0}};
