/* SPDX-License-Identifier: MIT */
/* The collectives: how to call each, and which data goes where. Counts are in elements. */
#pragma once

#include "tools/rdzv-perf/options.h"

/** One operation at one size, as one rank sees it. */
struct plan {
    const struct options *options;
    int rank;
    int ranks;
    size_t share;      /* The elements of one rank's share, or of the buffer if it has no shares. */
    size_t share_size; /* The share in bytes. */
    size_t size;       /* The bytes of the larger buffer, which is the size that is reported. */
    void *send;
    void *recv;

    /* An entry for each rank, where the operation takes such arrays. */
    size_t *send_sizes, *send_offsets, *recv_sizes, *recv_offsets;
    int *targets;
};

/** What one rank's send buffer gives to this rank's receive buffer. */
struct part {
    size_t from;
    size_t to;
    size_t count;
};

enum flow {
    EVERY_PAIR,
    TO_ROOT,
    FROM_ROOT,
    RING,
    SHIFT_BY_HALF,
    RAGGED,
};

struct operation {
    const char *name;
    enum rdzv_status (*call)(struct rdzv_comm *comm, const struct plan *plan,
                             struct CUstream_st *stream);
    enum flow flow;
    bool send_has_shares; /* The buffer holds a share for each rank. */
    bool recv_has_shares;
    bool reduces;
    bool has_in_place;
};

/** Ends with an entry that has no name. */
extern const struct operation operations[];

bool operation_has_root(const struct operation *operation);

/** Release the plan with plan_free(), after a failure too. */
enum rdzv_status plan_init(struct plan *plan, const struct options *options, int rank, int ranks);
void plan_free(struct plan *plan);

/** Set the size: @p bytes, rounded down to whole elements and equal shares. */
void plan_resize(struct plan *plan, size_t bytes);

/** Set the plan's buffers. If @p send and @p recv are the same, the call is in place. */
void plan_set_buffers(struct plan *plan, char *send, char *recv);

size_t plan_send_count(const struct plan *plan);
size_t plan_recv_count(const struct plan *plan);
struct part plan_part(const struct plan *plan, int sender);

/** Bus bandwidth over algorithm bandwidth, as nccl-tests defines them. */
double plan_bus_factor(const struct plan *plan);
