/* SPDX-License-Identifier: MIT */
/*
 * rdzv._native. It converts arguments, releases the GIL and keeps handles from being freed while
 * they are in use. _native.pyi lists its functions, and the package's modules do all the rest.
 */
#include "python/native/module.h"

#include "common/util.h"
#include "python/native/errors.h"
#include "python/native/handle.h"

static PyMethodDef *const tables[] = {
    buffer_functions, client_functions,   comm_functions,     group_functions,
    handle_functions, launcher_functions, observer_functions, request_functions,
    server_functions, watcher_functions,  window_functions,
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "rdzv._native",
                                        .m_size = -1};

PyMODINIT_FUNC PyInit__native(void) __attribute__((visibility("default")));

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    bool is_ready = module && errors_init() && handles_init(module) &&
                    PyModule_AddStringConstant(module, "VERSION", rdzv_version()) == 0;

    for (size_t i = 0; is_ready && i < ARRAY_SIZE(tables); i++)
        is_ready = PyModule_AddFunctions(module, tables[i]) == 0;
    if (!is_ready)
        Py_CLEAR(module);
    return module;
}
