/* SPDX-License-Identifier: MIT */
/* Copies host memory. */
#pragma once

#include <stddef.h>

/** memcpy(), without its slow case. */
void rdzv_copy(void *to, const void *from, size_t size);

/** Copy with non-temporal stores, which save reading the destination before it is overwritten. */
void rdzv_copy_uncached(void *to, const void *from, size_t size);
