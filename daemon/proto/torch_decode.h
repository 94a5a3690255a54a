/* SPDX-License-Identifier: MIT */
/* Incremental parser for PyTorch's requests. They are unframed, so only parsing finds the end. */
#pragma once

#include "daemon/core/state.h"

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

/** The parser's position in a partial request, so that it never rescans. Zero it at first. */
struct torch_scan {
    uint32_t offset;
    uint32_t fields_done;
    uint32_t items_left;
};

/**
 * Find the end of the first request in @p bytes, checking each length against @p limits.
 * @param size Receives the request's size or, if above bytes.size, the bytes needed to go on.
 */
enum rdzv_status torch_measure(struct torch_scan *scan, const struct core_settings *limits,
                               struct rdzv_bytes bytes, size_t *size);

/**
 * Decode a complete, measured request. out->id is PyTorch's opcode, and out->op is 0 if the core
 * has no such command. A list is re-encoded into the empty @p items; check its failed flag.
 */
void torch_decode(const uint8_t *bytes, size_t size, struct rdzv_wire_request *out,
                  struct rdzv_buffer *items);
