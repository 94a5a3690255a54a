/* SPDX-License-Identifier: MIT */
/* A counter is a value that holds a 64-bit integer as decimal text. */
#pragma once

#include "daemon/base/blob.h"

enum {
    COUNTER_TEXT_MAX = sizeof("-9223372036854775808") - 1
};

/**
 * Compute @p value plus @p delta. A NULL value counts as 0.
 * @param key Named in the error, if the value is not a counter or the sum overflows.
 */
typedef enum rdzv_status counter_add_fn(struct rdzv_bytes key, const struct blob *value,
                                        int64_t delta, int64_t *sum);

counter_add_fn counter_add;

/** Reads the value as strtoll() would, ignoring what follows the digits, and lets the sum wrap. */
counter_add_fn counter_add_like_torch;

/** Overwrite @p value, whose capacity is at least COUNTER_TEXT_MAX, with @p number. */
void counter_write(struct blob *value, int64_t number);
