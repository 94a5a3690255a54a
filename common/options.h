/* SPDX-License-Identifier: MIT */
/* Reads an options struct from a program that was built against any release. */
#pragma once

#include <rdzv/rdzv.h>

/**
 * Copy @p given, whose first field is its size, over a zeroed @p out. NULL leaves all zeroes.
 * Refuses a size that was never set, and non-zero fields that this release does not know.
 * @param type The struct's name, for messages.
 */
enum rdzv_status rdzv_copy_options(void *out, size_t out_size, const void *given, const char *type);
