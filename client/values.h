/* SPDX-License-Identifier: MIT */
/* Builds the arrays of values that callers are handed. */
#pragma once

#include <rdzv/rdzv.h>

/** Count the items of an answer, or fail with RDZV_ERR_PROTOCOL if one is cut short. */
enum rdzv_status rdzv_values_count(struct rdzv_bytes encoded, size_t *count);

/** Copy the items of an answer, which must hold exactly @p count, into one allocation. */
enum rdzv_status rdzv_values_decode(struct rdzv_bytes encoded, size_t count,
                                    struct rdzv_value **out);
