/* SPDX-License-Identifier: MIT */
/*
 * Bitwise reproducible reductions on host memory. Elements are combined in the order of the inputs,
 * 16-bit floats as float32 with one rounding at the end, and every NaN in a result is canonical. So
 * the result does not depend on alignment, on how a buffer is split, or on the set of kernels.
 */
#pragma once

#include <rdzv/coll.h>

/** Combine @p size bytes of each input. @p out may be one of the inputs. */
typedef void rdzv_kernel(void *out, const void *const *inputs, int input_count, size_t size);

struct rdzv_kernels {
    rdzv_kernel *of[RDZV_BFLOAT16 + 1][RDZV_AVG + 1]; /* By type, then by reduction. */
};

extern const struct rdzv_kernels rdzv_portable_kernels;

/** The fastest set of kernels that this processor can run. */
const struct rdzv_kernels *rdzv_best_kernels(void);
