/* SPDX-License-Identifier: MIT */
/* Turns the libraries' statuses into the exceptions of rdzv._errors. */
#pragma once

#include "python/native/module.h"

bool errors_init(void);

/**
 * Make an exception, without raising it.
 * @param failure The ranks behind it, or NULL.
 */
PyObject *error_new(enum rdzv_status status, const char *message,
                    const struct rdzv_failure *failure);

/** Raise the exception for @p status. Always returns NULL. */
PyObject *raise_message(enum rdzv_status status, const char *message);

/** The same, with the calling thread's last failure in librdzv. */
PyObject *raise_status(enum rdzv_status status);
