/* SPDX-License-Identifier: MIT */
/* Records the detail that rdzv_errmsg() returns. */
#pragma once

#include <rdzv/rdzv.h>

#include "common/util.h"

enum {
    RDZV_ERRMSG_MAX = 1024
};

/** Set the calling thread's detail. rdzv_errmsg() may be among the arguments. Keeps errno. */
RDZV_API void rdzv_set_errmsg(const char *format, ...) PRINTF_LIKE(1);

/** The same, followed by errno's text. */
RDZV_API void rdzv_set_errmsg_errno(const char *format, ...) PRINTF_LIKE(1);

/* Macros, so that compilers and analysers see which status comes back. */
#define rdzv_fail(status, ...) (rdzv_set_errmsg(__VA_ARGS__), (enum rdzv_status)(status))
#define rdzv_fail_errno(...) (rdzv_set_errmsg_errno(__VA_ARGS__), (enum rdzv_status)RDZV_ERR_SYSTEM)
#define rdzv_fail_null(what) rdzv_fail(RDZV_ERR_INVALID, "%s: %s is NULL", __func__, what)
#define rdzv_fail_nomem(what) rdzv_fail(RDZV_ERR_NOMEM, "out of memory for %s", what)
