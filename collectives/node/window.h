/* SPDX-License-Identifier: MIT */
/* Windows: memory that each rank of a node owns a part of, and that all of them map. */
#pragma once

#include "collectives/core/comm.h"

/** How a back end describes one rank's part to its peers. */
struct rdzv_handle {
    uint64_t words[16];
};

struct rdzv_view {
    char *base; /* NULL for a peer's part that could not be mapped. */
    size_t size;
    void *mapping; /* The back end's. */
};

struct rdzv_window {
    uint32_t id;                           /* The same on all ranks, and never used again. */
    bool registered;                       /* This rank's part is the caller's memory. */
    bool shared;                           /* Every peer maps every part. */
    char reason[320];                      /* Why it is not shared. */
    uint64_t segment_offset, segment_size; /* On host memory: the range that holds all parts. */
    uint64_t buffer_id;                    /* On CUDA: names the allocation of this rank's part. */
    struct rdzv_view views[];              /* By peer. */
};

/** Make a window for the library's own use. Collective within the node. */
enum rdzv_status rdzv_window_new(struct rdzv_comm *comm, size_t size, struct rdzv_window **out);

/** The window that holds a range of this rank's memory, or NULL. */
const struct rdzv_window *rdzv_window_holding(const struct rdzv_comm *comm, const void *start,
                                              size_t size);

/** The window that a peer named, which this rank therefore has too. */
const struct rdzv_window *rdzv_window_numbered(const struct rdzv_comm *comm, uint32_t id);

/** Release every window, once no peer can be reading them. */
void rdzv_windows_release(struct rdzv_comm *comm);
