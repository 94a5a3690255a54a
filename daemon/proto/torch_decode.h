/* SPDX-License-Identifier: MIT */
/* Finds and decodes PyTorch's requests. They have no frame: only their fields show their end. */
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

/** How far the search for a request's end has come, so that it never starts over. Zero at first. */
struct torch_scan {
    uint32_t offset;
    uint32_t fields_done;
    uint32_t items_left;
};

/**
 * Look for the end of the request that @p bytes begins with, checking each length as it appears.
 * @param size Receives its size if that is at most bytes.size, and else the bytes needed to go on.
 */
enum rdzv_status torch_measure(struct torch_scan *scan, const struct core_settings *limits,
                               struct rdzv_bytes bytes, size_t *size);

/**
 * Decode a whole, measured request. Its ID is its opcode, and its op is 0 if the core has no part
 * in it. A list is re-encoded into the empty @p items, whose failed flag the caller checks.
 */
void torch_decode(const uint8_t *bytes, size_t size, struct rdzv_wire_request *out,
                  struct rdzv_buffer *items);
