/* SPDX-License-Identifier: MIT */
/*
 * A yield is the cheapest way to hand the processor to a peer. But if a busy process takes it
 * instead, the yield costs a whole time slice, where a sleeper would have been woken at once. So a
 * slow yield bans yields for a while, and for longer each time that the next try is slow too.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/util.h"

enum {
    RDZV_SLOW_YIELD_US = 500, /* Less than any time slice. */
    RDZV_YIELD_BAN_GROWTH = 4,
    RDZV_YIELD_BAN_MAX_US = 250000,
};

struct rdzv_yield_ban {
    uint64_t until_us, length_us;
};

static inline bool rdzv_yield_is_banned(const struct rdzv_yield_ban *ban, uint64_t now_us)
{
    return now_us < ban->until_us;
}

static inline void rdzv_yield_took(struct rdzv_yield_ban *ban, uint64_t start_us, uint64_t end_us)
{
    uint64_t took = end_us - start_us;

    if (took < RDZV_SLOW_YIELD_US)
        return;

    bool again = start_us < ban->until_us + ban->length_us;
    ban->length_us =
        MIN(again ? ban->length_us * RDZV_YIELD_BAN_GROWTH : took, (uint64_t)RDZV_YIELD_BAN_MAX_US);
    ban->until_us = end_us + ban->length_us;
}
