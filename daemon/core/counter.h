/* SPDX-License-Identifier: MIT */
/* A counter is a value that holds a 64-bit integer as decimal text. */
#pragma once

#include "daemon/base/blob.h"

enum {
    COUNTER_TEXT_MAX = sizeof("-9223372036854775808") - 1
};

/**
 * Work out @p value plus @p delta. NULL counts as 0.
 * @param key For the message, if the value is no counter or the sum overflows.
 */
typedef enum rdzv_status counter_add_fn(struct rdzv_bytes key, const struct blob *value,
                                        int64_t delta, int64_t *sum);

counter_add_fn counter_add;

/** Reads the value as strtoll() would, ignoring what follows the digits, and lets the sum wrap. */
counter_add_fn counter_add_like_torch;

/** Replace the bytes of a blob that has room for COUNTER_TEXT_MAX. */
void counter_write(struct blob *value, int64_t number);
