/* SPDX-License-Identifier: MIT */
/*
 * Where a sender stages its parts. A slot is filled before a barrier, and read until the next.
 *
 * A rank's staging window has two areas, which alternate with the barriers. Where the back end
 * swaps slots, a third serves the calls that have a slot for each pair of peers. The two swap
 * slots once they have read them, so each fills memory that is still in its cache. It has to be an
 * area apart, as the next call's pattern may differ while this one's slots are still being read.
 *
 * The parts of an all-to-allv may be of any sizes, so their sender fits a slot to each, unswapped.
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

/** Where slots are not swapped: a byte after the areas, which a replayed graph may overwrite. */
static inline char *rdzv_staging_scratch(const struct rdzv_comm *comm)
{
    return comm->staging->views[comm->local_rank].base + 2 * rdzv_area_size(comm);
}

static inline bool rdzv_slots_are_fitted(const struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    return call->pattern->variable_size && call->pattern->send_shares && comm->local_size > 2;
}

/** Unless they are fitted, all receivers have equal slots, or one if they get the same bytes. */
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

/** Every peer calls this after reading a round in which any of them staged. */
static inline void rdzv_swap_slots(struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    comm->slots_swapped ^= rdzv_slots_swap(comm, call);
}

/**
 * Divide this rank's area so that all its parts end in the same round, and return how many it
 * takes.
 * @param total The bytes that it sends to other peers.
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
 * Where local rank @p from stages what it sends to @p to, for the barrier numbered @p step. A
 * fitted slot is known only to those two.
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
