/* SPDX-License-Identifier: MIT */
/* Writes a set of ranks as "ranks 2,5-7". */
#pragma once

#include <rdzv/rdzv.h>

#include "common/util.h"

enum {
    RDZV_RANGES_TEXT_MAX = 320
};

/** All zeroes is an empty set. */
struct rdzv_ranges {
    uint32_t count;
    uint32_t lowest;
    uint32_t run_first, run_last; /* The newest run, which is not yet in the text. */
    uint32_t omitted;
    uint32_t length;
    uint32_t run_count; /* Of runs[], which holds the first runs, even an unfinished one. */
    struct rdzv_rank_range runs[ARRAY_SIZE((struct rdzv_failure){0}.ranges)];
    char list[RDZV_RANGES_TEXT_MAX - 48];
    char text[RDZV_RANGES_TEXT_MAX];
};

/** Ranks must be added in ascending order. */
void rdzv_ranges_add(struct rdzv_ranges *ranges, uint32_t rank);

/** Add the ranks from @p first up to, but not including, @p end. There may be none. */
void rdzv_ranges_add_run(struct rdzv_ranges *ranges, uint32_t first, uint32_t end);

/** Store the set in the rank fields of @p failure. */
void rdzv_ranges_export(const struct rdzv_ranges *ranges, struct rdzv_failure *failure);

/**
 * End the set, and return "no rank", "rank 2" or "ranks 2,5-7". A list that is too long for a
 * message ends in " and 900 more". Call it once; the text lives in @p ranges.
 */
const char *rdzv_ranges_finish(struct rdzv_ranges *ranges);
