/* SPDX-License-Identifier: MIT */
/* The one rule for a peer timeout, whether the daemon, a job, a client or a rank sets it. */
#pragma once

#include <inttypes.h>

#include "common/error.h"

/* With a shorter timeout, scheduling delays on a busy machine would lose healthy ranks. */
enum {
    RDZV_PEER_TIMEOUT_MIN_MS = 100
};

/** Accepts 0, which selects the default. */
static inline enum rdzv_status rdzv_check_peer_timeout(uint64_t ms)
{
    if (ms == 0 || ms >= RDZV_PEER_TIMEOUT_MIN_MS)
        return RDZV_OK;
    return rdzv_fail(RDZV_ERR_INVALID,
                     "a peer timeout of %" PRIu64 "ms would lose healthy ranks: give %dms or more",
                     ms, RDZV_PEER_TIMEOUT_MIN_MS);
}
