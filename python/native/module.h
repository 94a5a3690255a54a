/* SPDX-License-Identifier: MIT */
/* What the files of the extension share: how they define and list their functions. */
#pragma once

#include "python/native/stable_abi.h"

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
    handle_functions[], launcher_functions[], observer_functions[], request_functions[],
    server_functions[], watcher_functions[], window_functions[];
