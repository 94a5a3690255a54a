/* SPDX-License-Identifier: MIT */
/* Incremental parser for PyTorch's requests. They are unframed, so only parsing finds the end. */
#pragma once

#include "common/wire.h"

/* What every client sends first: the opcode VALIDATE and its magic number. */
#define TORCH_GREETING "\x00\xce\xf7\x85\x3c"

enum {
    TORCH_GREETING_SIZE = 5,
    TORCH_WAKE_BYTE = 0,
    TORCH_CANCELLED_BYTE = 1,
    /* The low bits of a request's ID are its opcode, which says how its answer is encoded. */
    TORCH_OPCODE_BITS = 8,
};

enum torch_opcode {
    TORCH_VALIDATE,
    TORCH_SET,
    TORCH_COMPARE_SET,
    TORCH_GET,
    TORCH_ADD,
    TORCH_CHECK,
    TORCH_WAIT,
    TORCH_NUM_KEYS,
    TORCH_DELETE,
    TORCH_APPEND,
    TORCH_MULTI_GET,
    TORCH_MULTI_SET,
    TORCH_CANCEL_WAIT,
    TORCH_PING,
    TORCH_QUEUE_PUSH,
    TORCH_QUEUE_POP,
    TORCH_QUEUE_LEN,
    TORCH_LIST_KEYS,
    TORCH_BARRIER,
    TORCH_OPCODES
};

/** The daemon's settings that bound a request. */
struct torch_limits {
    uint64_t max_key;
    uint64_t max_torch_value;
    uint64_t max_request_keys;
    uint64_t max_message;
};

/** The parser's position in a partial request, so that it never rescans. Zero it at first. */
struct torch_scan {
    uint32_t offset;
    uint32_t fields_done;
    uint32_t items_left;
};

static inline unsigned torch_opcode_of(uint64_t id)
{
    return id & ((1U << TORCH_OPCODE_BITS) - 1);
}

/** Append the limits to the welcome of a session. Its own fields have max_message. */
void torch_limits_encode(struct rdzv_buffer *welcome, const struct torch_limits *limits);

/** Read them from the @p body that @p welcome was decoded from. */
bool torch_limits_decode(struct rdzv_bytes body, const struct rdzv_welcome *welcome,
                         struct torch_limits *out);

/** Fail, with a guess at what the peer is, unless @p bytes begin like TORCH_GREETING. */
enum rdzv_status torch_check_greeting(struct rdzv_bytes bytes);

/**
 * Find the end of the first request in @p bytes, checking each length against @p limits.
 * @param size Receives the request's size or, if above bytes.size, the bytes needed to go on.
 */
enum rdzv_status torch_measure(struct torch_scan *scan, const struct torch_limits *limits,
                               struct rdzv_bytes bytes, size_t *size);

/**
 * Decode a complete, measured request. out->id is PyTorch's opcode, and out->op is 0 if the
 * native protocol has no such op. A list is re-encoded into the empty @p items; check its failed
 * flag.
 */
void torch_decode(const uint8_t *bytes, size_t size, struct rdzv_wire_request *out,
                  struct rdzv_buffer *items);
