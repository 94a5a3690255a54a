/* SPDX-License-Identifier: MIT */
/* Copies host memory. */
#pragma once

#include <stddef.h>

/** memcpy(), without its slow case. */
void rdzv_copy(void *to, const void *from, size_t size);
