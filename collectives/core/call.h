/* SPDX-License-Identifier: MIT */
/* One collective call, as a set of parts that each go from one rank to another. */
#pragma once

#include "collectives/core/comm.h"

enum rdzv_op {
    RDZV_OP_BARRIER,
    RDZV_OP_BROADCAST,
    RDZV_OP_SCATTER,
    RDZV_OP_GATHER,
    RDZV_OP_ALL_GATHER,
    RDZV_OP_ALL_TO_ALL,
    RDZV_OP_ALL_TO_ALLV,
    RDZV_OP_PERMUTE,
    RDZV_OP_SENDRECV,
    RDZV_OP_ALL_REDUCE,
    RDZV_OP_REDUCE,
    RDZV_OP_REDUCE_SCATTER,
    RDZV_OP_SPLIT,
    RDZV_OP_WINDOW_ALLOC,
    RDZV_OP_WINDOW_REGISTER,
    RDZV_OP_WINDOW_FREE,
    RDZV_OP_COUNT
};

/** Who sends what to whom. */
struct rdzv_pattern {
    const char *name;
    bool from_root, to_root; /* Only the root sends; only the root receives. */
    bool send_shares;        /* Each receiver gets its own part, not all the same one. */
    bool recv_shares;        /* Each sender's part has its own place. */
    bool listed;             /* The parts are in the call's tables, not of one size. */
    bool reduces;
};

extern const struct rdzv_pattern rdzv_patterns[RDZV_OP_COUNT];

/** What all ranks must agree on. */
struct rdzv_signature {
    uint64_t count; /* Bytes, or a reduction's elements. */
    int32_t root;
    uint32_t subject; /* A digest of a permute's targets, or the window to be freed. */
    uint8_t op, type, reduction, transport;
};

struct rdzv_call {
    struct rdzv_signature signature;
    const struct rdzv_pattern *pattern; /* The operation's, or that of one of its phases. */
    const char *send;
    char *recv;
    size_t share;                          /* The bytes of a part, unless parts are listed. */
    size_t limit;                          /* Shares end here, so the last ones may be short. */
    const struct rdzv_part *sends, *recvs; /* If listed: by rank. */
    struct CUstream_st *stream;
    bool capturing;
    const struct rdzv_window *window; /* The one that holds all that is sent, or NULL. */
};

/** Up to @p size bytes of @p part, from its byte @p start on. */
static inline struct rdzv_part rdzv_slice(struct rdzv_part part, size_t start, size_t size)
{
    start = MIN(start, part.size);
    return (struct rdzv_part){part.offset + start, MIN(part.size - start, size)};
}

static inline struct rdzv_part rdzv_call_share(const struct rdzv_call *call, int index)
{
    return rdzv_slice((struct rdzv_part){0, call->limit}, (size_t)index * call->share, call->share);
}

/** The part of @p from's send buffer that goes to @p to. Listed parts are known only to @p from. */
static inline struct rdzv_part rdzv_call_sent(const struct rdzv_call *call, int from, int to)
{
    const struct rdzv_pattern *pattern = call->pattern;
    int root = call->signature.root;

    if (pattern->listed)
        return call->sends[to];
    if ((pattern->from_root && from != root) || (pattern->to_root && to != root))
        return (struct rdzv_part){0, 0};
    if (pattern->send_shares)
        return rdzv_call_share(call, to);
    return (struct rdzv_part){0, rdzv_call_share(call, pattern->recv_shares ? from : 0).size};
}

/** Where that part lands in the receive buffer of @p to, which is this rank. */
static inline struct rdzv_part rdzv_call_received(const struct rdzv_call *call, int from, int to)
{
    if (call->pattern->listed)
        return call->recvs[from];

    size_t offset = call->pattern->recv_shares ? rdzv_call_share(call, from).offset : 0;
    return (struct rdzv_part){offset, rdzv_call_sent(call, from, to).size};
}
