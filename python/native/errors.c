/* SPDX-License-Identifier: MIT */
/* Passes a failure's fields to rdzv._errors, which knows the classes. */
#include "python/native/errors.h"

static PyObject *from_status;

bool errors_init(void)
{
    PyObject *errors = PyImport_ImportModule("rdzv._errors");

    from_status = errors ? PyObject_GetAttrString(errors, "from_status") : NULL;
    Py_XDECREF(errors);
    return from_status != NULL;
}

static PyObject *list_ranges(const struct rdzv_failure *failure)
{
    PyObject *ranges = PyList_New(failure->range_count);

    for (int i = 0; ranges && i < failure->range_count; i++) {
        PyObject *range = Py_BuildValue("ii", failure->ranges[i].first, failure->ranges[i].last);

        if (!range || PyList_SetItem(ranges, i, range) != 0)
            Py_CLEAR(ranges);
    }
    return ranges;
}

PyObject *error_new(enum rdzv_status status, const char *message,
                    const struct rdzv_failure *failure)
{
    if (!failure)
        return PyObject_CallFunction(from_status, "iy", status, message);
    return PyObject_CallFunction(from_status, "iy(Niyyyyii)", status, message, list_ranges(failure),
                                 failure->rank_count, failure->group, failure->attempt,
                                 failure->reason, failure->host, failure->pid, failure->world_rank);
}

static PyObject *raise_error(PyObject *error)
{
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

PyObject *raise_message(enum rdzv_status status, const char *message)
{
    return raise_error(error_new(status, message, NULL));
}

PyObject *raise_status(enum rdzv_status status)
{
    /* A copy, since any allocation may collect a handle, whose release calls librdzv. */
    const struct rdzv_failure *last = rdzv_last_failure();
    struct rdzv_failure failure = last ? *last : (struct rdzv_failure){0};

    snprintf(failure.message, sizeof(failure.message), "%s", rdzv_errmsg());
    return raise_error(error_new(status, failure.message, last ? &failure : NULL));
}
