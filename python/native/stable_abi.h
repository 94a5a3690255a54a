/* SPDX-License-Identifier: MIT */
/*
 * Python.h, such that a build with any later headers runs on CPython 3.10. Py_LIMITED_API alone
 * does not ensure that. This is included for you, as config.h is.
 */
#pragma once

#define Py_LIMITED_API 0x030A0000

/*
 * Before 3.13, only these variants take a format with a "#". From 3.13 on, the headers no longer
 * choose them.
 */
#define PY_SSIZE_T_CLEAN
#define PyArg_Parse _PyArg_Parse_SizeT
#define PyArg_ParseTuple _PyArg_ParseTuple_SizeT
#define PyArg_ParseTupleAndKeywords _PyArg_ParseTupleAndKeywords_SizeT
#define PyArg_VaParse _PyArg_VaParse_SizeT
#define PyArg_VaParseTupleAndKeywords _PyArg_VaParseTupleAndKeywords_SizeT
#define PyObject_CallFunction _PyObject_CallFunction_SizeT
#define PyObject_CallMethod _PyObject_CallMethod_SizeT
#define Py_BuildValue _Py_BuildValue_SizeT
#define Py_VaBuildValue _Py_VaBuildValue_SizeT

#include <Python.h>

/* Some headers of 3.12 and 3.13 take no reference here, since their singletons are immortal. */
#undef Py_RETURN_FALSE
#undef Py_RETURN_NONE
#undef Py_RETURN_NOTIMPLEMENTED
#undef Py_RETURN_TRUE
#define Py_RETURN_FALSE return Py_NewRef(Py_False)
#define Py_RETURN_NONE return Py_NewRef(Py_None)
#define Py_RETURN_NOTIMPLEMENTED return Py_NewRef(Py_NotImplemented)
#define Py_RETURN_TRUE return Py_NewRef(Py_True)
