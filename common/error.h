/* SPDX-License-Identifier: MIT */
/* Records what rdzv_errmsg() and rdzv_last_failure() return. */
#pragma once

#include <rdzv/rdzv.h>

#include "common/util.h"

enum {
    RDZV_ERRMSG_MAX = sizeof((struct rdzv_failure){0}.message)
};

/** "PEER_LOST", or NULL for a number that is no status. */
const char *rdzv_status_name(enum rdzv_status status);

/**
 * Set the calling thread's error message, and clear the fields that rdzv_last_failure() returns.
 * rdzv_errmsg() may be among the arguments. Preserves errno.
 */
RDZV_API void rdzv_set_errmsg(const char *format, ...) PRINTF_LIKE(1);

/** As rdzv_set_errmsg(), with errno's text appended. */
RDZV_API void rdzv_set_errmsg_errno(const char *format, ...) PRINTF_LIKE(1);

/** Set the message to the text of the errno value @p error alone. */
void rdzv_set_error(int error);

/** The errno behind the message, if rdzv_set_errmsg_errno() or rdzv_set_error() set it; else 0. */
int rdzv_thread_errno(void);

/** Replace the message, to add context, but keep the failure's fields. */
RDZV_API void rdzv_reword(const char *format, ...) PRINTF_LIKE(1);

/** This thread's last failure, never NULL. If its group is empty, only its message is valid. */
RDZV_API const struct rdzv_failure *rdzv_thread_failure(void);

/** Set the message and the fields. Returns the failure's status. */
RDZV_API enum rdzv_status rdzv_set_failure(const struct rdzv_failure *failure);

/* Macros, so that compilers and analysers see which status comes back. */
#define rdzv_fail(status, ...) (rdzv_set_errmsg(__VA_ARGS__), (enum rdzv_status)(status))
#define rdzv_fail_reworded(status, ...) (rdzv_reword(__VA_ARGS__), (enum rdzv_status)(status))
#define rdzv_fail_errno(...) (rdzv_set_errmsg_errno(__VA_ARGS__), (enum rdzv_status)RDZV_ERR_SYSTEM)
#define rdzv_fail_null(what) rdzv_fail(RDZV_ERR_INVALID, "%s: %s is NULL", __func__, what)
#define rdzv_fail_nomem(what) rdzv_fail(RDZV_ERR_NOMEM, "out of memory for %s", what)
