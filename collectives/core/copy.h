/* SPDX-License-Identifier: MIT */
/* Fast copies of host memory. */
#pragma once

#include <stddef.h>

/** Like memcpy(), but avoids an alignment at which memcpy() is very slow on some processors. */
void rdzv_copy(void *to, const void *from, size_t size);

/** Copy with non-temporal stores, which save reading the destination before it is overwritten. */
void rdzv_copy_uncached(void *to, const void *from, size_t size);
