/* SPDX-License-Identifier: MIT */
/* Words the refusal of a request that is over a limit. */
#include "common/limit.h"

#include <inttypes.h>

#include "common/error.h"
#include "common/units.h"

enum rdzv_status fail_over_limit(const char *what, uint64_t size, const char *name, uint64_t limit)
{
    return rdzv_fail(RDZV_ERR_LIMIT,
                     "%s is %" PRIu64 ", over the limit %s of %s: use less, or raise the limit",
                     what, size, name, RDZV_SIZE(limit));
}
