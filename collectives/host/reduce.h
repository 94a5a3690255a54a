/* SPDX-License-Identifier: MIT */
/*
 * Reductions on host memory. Each element is combined in the order of the inputs, 16-bit floats as
 * float32 with one rounding at the end, and every NaN that comes out is the same one. So the bits
 * depend on neither alignment, nor how a buffer is cut up, nor the set of kernels.
 */
#pragma once

#include <rdzv/coll.h>

/** Combine @p size bytes of each input. @p out may be one of the inputs. */
typedef void rdzv_kernel(void *out, const void *const *inputs, int input_count, size_t size);

struct rdzv_kernels {
    rdzv_kernel *of[RDZV_BFLOAT16 + 1][RDZV_AVG + 1]; /* By type, then by reduction. */
};

extern const struct rdzv_kernels rdzv_portable_kernels;

/** The fastest set that this processor can run. */
const struct rdzv_kernels *rdzv_best_kernels(void);
