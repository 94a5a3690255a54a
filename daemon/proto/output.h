/* SPDX-License-Identifier: MIT */
/*
 * What a connection has yet to send. Small pieces are copied together; values are only referenced,
 * and become bytes as the socket drains. An empty queue holds no memory.
 */
#pragma once

#include "daemon/base/blob.h"

struct segment {
    struct blob *blob;
    uint8_t length_size; /* 0, or the width of a length that goes in front. */
};

/** All zeroes is an empty queue. */
struct output {
    struct segment *segments;
    uint32_t first, end, capacity;
    bool last_is_ours; /* So more can be copied into it. */
    bool failed;       /* Out of memory: something is missing, so nothing may be sent. */
    size_t sent;       /* Of the first segment. */
    size_t pending;
    size_t allocated; /* For copies and segments, since it was last empty. */
};

void output_bytes(struct output *output, struct account *payer, const void *bytes, size_t size);

/** Accepts NULL. */
void output_blob(struct output *output, struct account *payer, struct blob *blob);

/**
 * Queue a blob behind its length, of 4 or 8 bytes. For NULL, a length of 4 is RDZV_ABSENT, and one
 * of 8 is 0.
 */
void output_value(struct output *output, struct account *payer, struct blob *blob,
                  uint8_t length_size);

/** The next bytes to send, in place or gathered into @p scratch. Valid until the queue changes. */
struct rdzv_bytes output_peek(const struct output *output, uint8_t *scratch, size_t scratch_size);

void output_consume(struct output *output, size_t size);

void output_clear(struct output *output);
