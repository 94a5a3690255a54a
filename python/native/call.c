/* SPDX-License-Identifier: MIT */
/* Brackets a call, and converts its arguments and results. */
#include "python/native/call.h"

#include "python/native/errors.h"

bool call_begin(struct call *call)
{
    call->drives |= call->takes_turn;
    if (!handle_acquire(call->handle, call->drives))
        return false;
    if (call->other && !handle_acquire(call->other, false)) {
        handle_put(call->handle, call->drives);
        return false;
    }
    call->handle->turns += call->takes_turn;
    call->wait.stop_flags[0] = &call->handle->is_closed;
    call->wait.stop_flags[1] = call->other ? &call->other->is_closed : NULL;
    wait_begin(&call->wait);
    return true;
}

bool call_end(struct call *call, enum rdzv_status status)
{
    bool succeeded = wait_end(&call->wait);

    if (succeeded && status != RDZV_OK) {
        raise_status(status);
        succeeded = false;
    }
    if (call->other)
        handle_put(call->other, false);
    handle_put(call->handle, call->drives);
    return succeeded;
}

PyObject *call_end_none(struct call *call, enum rdzv_status status)
{
    return call_end(call, status) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *from_value(const struct rdzv_value *value)
{
    return Py_BuildValue("y#", value->data, (Py_ssize_t)value->size);
}

PyObject *call_end_value(struct call *call, enum rdzv_status status, struct rdzv_value *value)
{
    PyObject *result = call_end(call, status) ? from_value(value) : NULL;

    rdzv_value_free(value);
    return result;
}

static PyObject *from_values(const struct rdzv_value *values, size_t count)
{
    PyObject *list = PyList_New((Py_ssize_t)count);

    for (size_t i = 0; list && i < count; i++) {
        PyObject *item = from_value(&values[i]);

        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) != 0)
            Py_CLEAR(list);
    }
    return list;
}

PyObject *call_end_values(struct call *call, enum rdzv_status status, struct rdzv_value *values,
                          size_t count)
{
    PyObject *result = NULL;

    if (call_end(call, status))
        result = values ? from_values(values, count) : Py_NewRef(Py_None);
    rdzv_values_free(values);
    return result;
}

/* The handle comes first, so that the parent cannot be released before its new child. */
bool call_begin_making(struct call *call, const struct handle_kind *kind, struct handle *parent)
{
    call->other = handle_new(kind, parent);
    if (call->other && call_begin(call))
        return true;
    Py_XDECREF((PyObject *)call->other);
    return false;
}

PyObject *call_end_making(struct call *call, enum rdzv_status status, void *pointer)
{
    PyObject *made = (PyObject *)call->other;

    call->other->pointer = pointer;

    bool succeeded = call_end(call, status);
    if (succeeded && pointer)
        return made;
    Py_DECREF(made);
    return succeeded ? Py_NewRef(Py_None) : NULL;
}

int to_bytes(PyObject *object, void *out)
{
    char *data;
    Py_ssize_t size;

    if (PyBytes_AsStringAndSize(object, &data, &size) != 0)
        return 0;
    *(struct rdzv_bytes *)out = rdzv_mem(data, (size_t)size);
    return 1;
}

int to_pointer(PyObject *object, void *out)
{
    *(void **)out = PyLong_AsVoidPtr(object);
    return !PyErr_Occurred();
}

int to_size(PyObject *object, void *out)
{
    *(size_t *)out = PyLong_AsSize_t(object);
    return !PyErr_Occurred();
}
