/* SPDX-License-Identifier: MIT */
/* What the files of the extension share: Python's limited API, and their tables of functions. */
#pragma once

#ifndef Py_LIMITED_API
#define Py_LIMITED_API 0x030A0000
#endif
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <rdzv/rdzv.h>

/** Define a function of the module. Its arguments are in the tuple `arguments`. */
#define FUNCTION(name) static PyObject *name(PyObject *Py_UNUSED(module), PyObject *arguments)

/** Its row in a file's table. */
#define EXPORT(name)                    \
    {                                   \
#name, name, METH_VARARGS, NULL \
    }

/* Each file's table, which ends with an empty row. */
extern PyMethodDef buffer_functions[], client_functions[], comm_functions[], group_functions[],
    handle_functions[], launcher_functions[], request_functions[], server_functions[],
    window_functions[];
