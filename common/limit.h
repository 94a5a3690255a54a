/* SPDX-License-Identifier: MIT */
/* Checks a size against one of the daemon's limits. */
#pragma once

#include <rdzv/rdzv.h>

enum rdzv_status fail_over_limit(const char *what, uint64_t size, const char *name, uint64_t limit);

/** RDZV_ERR_LIMIT if @p size, the size of @p what, is over @p limit, the setting called @p name. */
static inline enum rdzv_status check_limit(const char *what, uint64_t size, const char *name,
                                           uint64_t limit)
{
    return size <= limit ? RDZV_OK : fail_over_limit(what, size, name, limit);
}
