/* SPDX-License-Identifier: MIT */
/* Describes a collective call as a set of parts: byte ranges that go from one rank to another. */
#pragma once

#include "collectives/core/comm.h"

enum rdzv_coll_op {
    RDZV_COLL_BARRIER,
    RDZV_COLL_BROADCAST,
    RDZV_COLL_SCATTER,
    RDZV_COLL_GATHER,
    RDZV_COLL_ALL_GATHER,
    RDZV_COLL_ALL_TO_ALL,
    RDZV_COLL_ALL_TO_ALLV,
    RDZV_COLL_PERMUTE,
    RDZV_COLL_SENDRECV,
    RDZV_COLL_ALL_REDUCE,
    RDZV_COLL_REDUCE,
    RDZV_COLL_REDUCE_SCATTER,
    RDZV_COLL_SPLIT,
    RDZV_COLL_WINDOW_ALLOC,
    RDZV_COLL_WINDOW_REGISTER,
    RDZV_COLL_WINDOW_FREE,
    RDZV_COLL_COUNT
};

/** An operation's communication pattern. A share is one of a buffer's equal parts, by rank. */
struct rdzv_pattern {
    const char *name;
    bool from_root, to_root; /* Only the root sends; only the root receives. */
    bool send_shares;        /* Receivers get different bytes, whether or not sizes vary. */
    bool recv_shares;        /* Each sender's part lands in its own share of the buffer. */
    bool variable_size;      /* The call's sends and recvs give each part's size and offset. */
    bool reduces;
};

extern const struct rdzv_pattern rdzv_patterns[RDZV_COLL_COUNT];

/** The arguments of a call that must be equal on all ranks. */
struct rdzv_signature {
    uint64_t count; /* Bytes, or a reduction's elements. */
    int32_t root;
    uint32_t subject; /* A hash of a permute's targets, or the ID of the window to free. */
    uint8_t op, type, reduction, transport;
};

/** One rank's view of a collective call. */
struct rdzv_coll {
    struct rdzv_signature signature;
    const struct rdzv_pattern *pattern; /* The operation's, or that of one of its phases. */
    const char *send;
    char *recv;
    size_t share;                          /* The bytes in a share, unless sizes vary. */
    size_t limit;                          /* Shares end at this offset; the last may be short. */
    const struct rdzv_part *sends, *recvs; /* By rank, if sizes vary. */
    struct CUstream_st *stream;
    bool capturing;                   /* The stream is being captured in a CUDA graph. */
    const struct rdzv_window *window; /* The window that holds all the data to send, or NULL. */
};

/** Up to @p size bytes of @p part, from its byte @p start on. */
static inline struct rdzv_part rdzv_slice(struct rdzv_part part, size_t start, size_t size)
{
    start = MIN(start, part.size);
    return (struct rdzv_part){part.offset + start, MIN(part.size - start, size)};
}

static inline struct rdzv_part rdzv_coll_share(const struct rdzv_coll *call, int index)
{
    return rdzv_slice((struct rdzv_part){0, call->limit}, (size_t)index * call->share, call->share);
}

/** The part of @p from's send buffer that goes to @p to. If sizes vary, only @p from knows it. */
static inline struct rdzv_part rdzv_coll_sent(const struct rdzv_coll *call, int from, int to)
{
    const struct rdzv_pattern *pattern = call->pattern;
    int root = call->signature.root;

    if (pattern->variable_size)
        return call->sends[to];
    if ((pattern->from_root && from != root) || (pattern->to_root && to != root))
        return (struct rdzv_part){0, 0};
    if (pattern->send_shares)
        return rdzv_coll_share(call, to);
    return (struct rdzv_part){0, rdzv_coll_share(call, pattern->recv_shares ? from : 0).size};
}

/** Where the part from @p from lands in the receive buffer of @p to, which must be this rank. */
static inline struct rdzv_part rdzv_coll_received(const struct rdzv_coll *call, int from, int to)
{
    if (call->pattern->variable_size)
        return call->recvs[from];

    size_t offset = call->pattern->recv_shares ? rdzv_coll_share(call, from).offset : 0;
    return (struct rdzv_part){offset, rdzv_coll_sent(call, from, to).size};
}
