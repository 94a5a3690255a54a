/* SPDX-License-Identifier: MIT */
/* libfabric, loaded with dlopen() on first use. The calls not listed here are inline functions. */
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include "common/loader.h"

#define RDZV_FI_CALLS(X) \
    X(fi_version)        \
    X(fi_getinfo)        \
    X(fi_dupinfo)        \
    X(fi_freeinfo)       \
    X(fi_fabric)         \
    X(fi_strerror)

struct rdzv_fi {
    RDZV_FI_CALLS(RDZV_CALL_MEMBER)
};

extern struct rdzv_fi rdzv_fi;

/**
 * Load the library, and run @p start. Providers install signal handlers and start threads as they
 * come up, so signals are blocked meanwhile, and the program's handlers are put back afterwards.
 */
enum rdzv_status rdzv_fi_start(enum rdzv_status (*start)(void *context), void *context);

/** Turn the result of the libfabric function named @p call into a status and a message. */
enum rdzv_status rdzv_fi_check(ssize_t result, const char *call);
