/* SPDX-License-Identifier: MIT */
/* Reference reductions, computed one element at a time by means that the product does not use. */
#pragma once

#include <rdzv/coll.h>

enum {
    TYPE_COUNT = RDZV_BFLOAT16 + 1,
    REDUCTION_COUNT = RDZV_AVG + 1,
};

bool is_float(enum rdzv_type type);
size_t type_width(enum rdzv_type type);

double float_load(enum rdzv_type type, const void *element);

/** Rounds to nearest, ties to even. Every NaN becomes the positive quiet one. */
void float_store(enum rdzv_type type, void *element, double value);

/** Combine @p count elements of each input, in their order. @p out overlaps none of them. */
void reference_reduce(enum rdzv_type type, enum rdzv_reduction reduction, void *out,
                      const void *const *inputs, int input_count, size_t count);
