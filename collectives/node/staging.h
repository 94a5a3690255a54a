/* SPDX-License-Identifier: MIT */
/*
 * The layout of staging memory, the bounce buffers for sends that are not zero-copy. A sender fills
 * a staging slot before a barrier, and the receiver may read the slot until the next barrier.
 *
 * A rank's staging window is a double buffer: two areas that alternate with the barriers. On the
 * host, a third area serves the calls that have one slot for each sender and receiver. After each
 * round the two ranks of a pair swap their slots, so each writes to memory that it has just read
 * and still has in its cache. This area must be separate, because the next call may have another
 * pattern, and may start to stage while this call's slots are still being read.
 *
 * An all-to-allv among more than two ranks has "fitted" slots, which the sender sizes in proportion
 * to its parts. Those are never swapped.
 */
#pragma once

#include "collectives/core/backend.h"
#include "collectives/core/control_block.h"

enum {
    RDZV_SWAP_AREA = 2,

    /* Each area must hold a cache line or two for every peer. */
    RDZV_STAGING_PER_RANK_MIN = 6 * RDZV_ALIGN,
};

static inline size_t rdzv_area_size(const struct rdzv_comm *comm)
{
    size_t size = comm->staging->views[comm->local_rank].size;

    return (comm->backend->swaps_slots ? size / 3 : (size - 1) / 2) / RDZV_ALIGN * RDZV_ALIGN;
}

/** A spare byte after the two areas, which a replayed graph may overwrite. CUDA only. */
static inline char *rdzv_staging_scratch(const struct rdzv_comm *comm)
{
    return comm->staging->views[comm->local_rank].base + 2 * rdzv_area_size(comm);
}

static inline bool rdzv_slots_are_fitted(const struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    return call->pattern->variable_size && call->pattern->send_shares && comm->local_size > 2;
}

/** The size of a slot that is not fitted. Receivers of the same bytes share a single slot. */
static inline size_t rdzv_slot_size(const struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    if (!call->pattern->send_shares || comm->local_size <= 2)
        return rdzv_area_size(comm);
    return rdzv_area_size(comm) / (size_t)(comm->local_size - 1) / RDZV_ALIGN * RDZV_ALIGN;
}

static inline bool rdzv_slots_swap(const struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    return comm->backend->swaps_slots && !rdzv_slots_are_fitted(comm, call) &&
           (call->pattern->send_shares || comm->local_size == 2);
}

/** Every local rank must call this after it has read a round in which any rank staged. */
static inline void rdzv_swap_slots(struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    comm->slots_swapped ^= rdzv_slots_swap(comm, call);
}

/**
 * Divide this rank's area into fitted slots, so that all its parts end in the same round.
 * @param total The bytes that this rank sends to its peers.
 * @return The number of rounds.
 */
static inline size_t rdzv_fit_slots(struct rdzv_comm *comm, const struct rdzv_coll *call,
                                    size_t total)
{
    size_t room = rdzv_area_size(comm) - (size_t)(comm->local_size - 1) * RDZV_ALIGN;
    size_t rounds = MAX(howmany(total, room), 1), offset = 0;

    for (int local = 0; local < comm->local_size; local++) {
        size_t size = local == comm->local_rank ? 0 : call->sends[comm->locals[local].rank].size;

        size = roundup(howmany(size, rounds), RDZV_ALIGN);
        comm->locals[local].staging_to = (struct rdzv_part){offset, size};
        offset += size;
    }
    return rounds;
}

struct rdzv_staging_slot {
    char *base;
    size_t size;
};

/**
 * The slot in which local rank @p from stages its data for local rank @p to, before barrier
 * @p step. Only those two ranks can locate a fitted slot.
 */
static inline struct rdzv_staging_slot rdzv_staging_slot(const struct rdzv_comm *comm,
                                                         const struct rdzv_coll *call, int from,
                                                         int to, uint64_t step)
{
    bool swaps = rdzv_slots_swap(comm, call), swapped = swaps && comm->slots_swapped;
    int owner = swapped ? to : from, other = swapped ? from : to;
    size_t area = swaps ? RDZV_SWAP_AREA : step % 2;
    struct rdzv_part slot = {0};

    if (rdzv_slots_are_fitted(comm, call)) {
        slot = from == comm->local_rank ? comm->locals[to].staging_to
                                        : comm->locals[from].staging_from;
    } else {
        slot.size = rdzv_slot_size(comm, call);
        if (call->pattern->send_shares)
            slot.offset = (size_t)(other < owner ? other : other - 1) * slot.size;
    }
    return (struct rdzv_staging_slot){
        comm->staging->views[owner].base + area * rdzv_area_size(comm) + slot.offset, slot.size};
}
