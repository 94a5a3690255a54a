/* SPDX-License-Identifier: MIT */
/* A growing array of bytes. The failed flag is sticky, so a series of appends is checked once. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/util.h"

/** All zeroes is an empty buffer. */
struct rdzv_buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool failed;
};

/** Make room for @p extra bytes past the end, at least doubling if it must grow. */
bool rdzv_buffer_reserve(struct rdzv_buffer *buffer, size_t extra);

void rdzv_buffer_append(struct rdzv_buffer *buffer, const void *bytes, size_t size);

/** Append text. A NUL follows it, and is not counted in the size. */
void rdzv_buffer_printf(struct rdzv_buffer *buffer, const char *format, ...) PRINTF_LIKE(2);

/** Drop the first @p size bytes. */
void rdzv_buffer_consume(struct rdzv_buffer *buffer, size_t size);

/** Release the memory, leaving an empty buffer. */
void rdzv_buffer_free(struct rdzv_buffer *buffer);
