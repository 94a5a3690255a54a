/* SPDX-License-Identifier: MIT */
/*
 * A connection's output queue. Small pieces are copied into shared chunks. Values are queued by
 * reference (zero-copy), and read only as the socket drains. An empty queue holds no memory.
 */
#pragma once

#include "daemon/base/blob.h"

struct segment {
    struct blob *blob;
    uint8_t length_size; /* The width of the length prefix, or 0 for none. */
};

/** All zeroes is an empty queue. */
struct output {
    struct segment *segments;
    uint32_t first, end, capacity;
    bool owns_last;   /* The last segment is the queue's own chunk, so it can be appended to. */
    bool failed;      /* Out of memory: something is missing, so nothing may be sent. */
    size_t sent;      /* Bytes of the first segment that have been sent. */
    size_t pending;   /* Bytes left to send, in all segments. */
    size_t allocated; /* Bytes of chunks and segment arrays since the queue was last empty. */
};

/** Returns the copy, which may be changed until the next output_consume(); or NULL on failure. */
uint8_t *output_bytes(struct output *output, struct account *account, const void *bytes,
                      size_t size);

/** Queue a blob, by reference unless it is small. Accepts NULL. */
void output_blob(struct output *output, struct account *account, struct blob *blob);

/**
 * Queue a blob with a length prefix of 4 or 8 bytes. For a NULL blob, a 4-byte prefix is
 * RDZV_ABSENT, and an 8-byte prefix is 0.
 */
void output_value(struct output *output, struct account *account, struct blob *blob,
                  uint8_t length_size);

/** The next bytes to send, in place or gathered into @p scratch. Valid until the queue changes. */
struct rdzv_bytes output_peek(const struct output *output, uint8_t *scratch, size_t scratch_size);

/** How many bytes precede the first queued blob that @p matches accepts, up to @p most. */
size_t output_size_before(const struct output *output, size_t most,
                          bool (*matches)(const struct blob *blob));

void output_consume(struct output *output, size_t size);

void output_clear(struct output *output);
