/* SPDX-License-Identifier: MIT */
/* libfabric, loaded on first use. The rest of its interface is inline, and needs no symbol. */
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

/** Turn what @p call returned into a status. */
enum rdzv_status rdzv_fi_check(ssize_t result, const char *call);
