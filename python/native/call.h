/* SPDX-License-Identifier: MIT */
/*
 * One call into the libraries. Between call_begin() and call_end() the GIL is released, and the
 * handles' pointers are valid:
 *
 *     struct call call = {.handle = client};
 *
 *     if (!call_begin(&call))
 *         return NULL;
 *     return call_end_none(&call, rdzv_set(client->pointer, key, value));
 */
#pragma once

#include "python/native/handle.h"

struct call {
    struct handle *handle;
    bool drives;          /* It excludes other such calls on the handle. */
    bool takes_turn;      /* It is a round or a collective, which drives too. */
    struct handle *other; /* A second handle that it uses or makes, or NULL. */
    struct wait wait;
};

/** False, with an exception, if a handle cannot be used. */
bool call_begin(struct call *call);

/** False, with an exception, after an error or a Ctrl-C. The call's results may exist even then. */
bool call_end(struct call *call, enum rdzv_status status);

/** call_end(), and then None or NULL. */
PyObject *call_end_none(struct call *call, enum rdzv_status status);

/** call_end(), and then bytes or NULL. Releases @p value. An absent value gives None. */
PyObject *call_end_value(struct call *call, enum rdzv_status status, struct rdzv_value *value);

/** The same for an array, which gives a list. A NULL array gives None. */
PyObject *call_end_values(struct call *call, enum rdzv_status status, struct rdzv_value *values,
                          size_t count);

/** call_begin() for a call that makes call->other, a handle of that kind. */
bool call_begin_making(struct call *call, const struct handle_kind *kind, struct handle *parent);

/** Its end. Returns the new handle, or None if @p pointer is NULL without an error. */
PyObject *call_end_making(struct call *call, enum rdzv_status status, void *pointer);

/* Converters for "O&". */
int to_bytes(PyObject *object, void *out);   /* bytes, into a struct rdzv_bytes. */
int to_pointer(PyObject *object, void *out); /* An address, into a void *. */
int to_size(PyObject *object, void *out);    /* Into a size_t. */
