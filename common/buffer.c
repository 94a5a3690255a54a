/* SPDX-License-Identifier: MIT */
/* A growing array of bytes. */
#include "common/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    SMALLEST_CAPACITY = 128
};

bool rdzv_buffer_reserve(struct rdzv_buffer *buffer, size_t extra)
{
    if (buffer->failed || extra > SIZE_MAX / 2 - buffer->size) {
        buffer->failed = true;
        return false;
    }
    if (buffer->data && extra <= buffer->capacity - buffer->size)
        return true;

    size_t capacity = MAX(buffer->size + extra, MAX(2 * buffer->capacity, SMALLEST_CAPACITY));
    uint8_t *data = realloc(buffer->data, capacity);
    if (!data) {
        buffer->failed = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void rdzv_buffer_append(struct rdzv_buffer *buffer, const void *bytes, size_t size)
{
    if (size == 0 || !rdzv_buffer_reserve(buffer, size))
        return;
    memcpy(buffer->data + buffer->size, bytes, size);
    buffer->size += size;
}

void rdzv_buffer_printf(struct rdzv_buffer *buffer, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0 || !rdzv_buffer_reserve(buffer, (size_t)length + 1)) {
        buffer->failed = true;
        return;
    }
    va_start(arguments, format);
    vsnprintf((char *)buffer->data + buffer->size, (size_t)length + 1, format, arguments);
    va_end(arguments);
    buffer->size += (size_t)length;
}

void rdzv_buffer_consume(struct rdzv_buffer *buffer, size_t size)
{
    if (size == 0)
        return;
    buffer->size -= size;
    memmove(buffer->data, buffer->data + size, buffer->size);
}

void rdzv_buffer_free(struct rdzv_buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct rdzv_buffer){0};
}
