/* SPDX-License-Identifier: MIT */
/*
 * Where a sender stages its parts. A lane is filled before a meeting, and read until the next.
 *
 * A rank's staging window has two areas, which alternate with the meetings. Where the back end
 * trades lanes, a third serves the calls that have a lane for each pair of peers. The two swap
 * lanes once they have read them, so each fills memory that is still in its cache. It has to be an
 * area apart, as the next call's pattern may differ while this one's lanes are still being read.
 *
 * The parts of an all-to-allv may be of any sizes, so their sender fits a lane to each, untraded.
 */
#pragma once

#include "collectives/core/backend.h"
#include "collectives/core/control_block.h"

enum {
    RDZV_TRADED_AREA = 2,

    /* Each area must hold a cache line or two for every peer. */
    RDZV_STAGING_PER_PEER_MIN = 6 * RDZV_LINE,
};

static inline size_t rdzv_area_size(const struct rdzv_comm *comm)
{
    size_t size = comm->staging->views[comm->me].size;

    return (comm->backend->trades_lanes ? size / 3 : (size - 1) / 2) / RDZV_LINE * RDZV_LINE;
}

/** Where lanes are not traded: a byte after the areas, which a replayed graph may overwrite. */
static inline char *rdzv_staging_scratch(const struct rdzv_comm *comm)
{
    return comm->staging->views[comm->me].base + 2 * rdzv_area_size(comm);
}

static inline bool rdzv_lanes_are_fitted(const struct rdzv_comm *comm, const struct rdzv_call *call)
{
    return call->pattern->listed && call->pattern->send_shares && comm->peer_count > 2;
}

/** Unless they are fitted, all receivers have equal lanes, or one if they get the same bytes. */
static inline size_t rdzv_lane_size(const struct rdzv_comm *comm, const struct rdzv_call *call)
{
    if (!call->pattern->send_shares || comm->peer_count <= 2)
        return rdzv_area_size(comm);
    return rdzv_area_size(comm) / (size_t)(comm->peer_count - 1) / RDZV_LINE * RDZV_LINE;
}

static inline bool rdzv_lanes_are_traded(const struct rdzv_comm *comm, const struct rdzv_call *call)
{
    return comm->backend->trades_lanes && !rdzv_lanes_are_fitted(comm, call) &&
           (call->pattern->send_shares || comm->peer_count == 2);
}

/** Every peer calls this after reading a round in which any of them staged. */
static inline void rdzv_swap_lanes(struct rdzv_comm *comm, const struct rdzv_call *call)
{
    comm->lanes_swapped ^= rdzv_lanes_are_traded(comm, call);
}

/**
 * Divide this rank's area so that all its parts end in the same round, and return how many it
 * takes.
 * @param total The bytes that it sends to other peers.
 */
static inline size_t rdzv_fit_lanes(struct rdzv_comm *comm, const struct rdzv_call *call,
                                    size_t total)
{
    size_t room = rdzv_area_size(comm) - (size_t)(comm->peer_count - 1) * RDZV_LINE;
    size_t rounds = MAX(howmany(total, room), 1), offset = 0;

    for (int peer = 0; peer < comm->peer_count; peer++) {
        size_t size = peer == comm->me ? 0 : call->sends[comm->peers[peer].rank].size;

        size = roundup(howmany(size, rounds), RDZV_LINE);
        comm->peers[peer].lane_to = (struct rdzv_part){offset, size};
        offset += size;
    }
    return rounds;
}

struct rdzv_lane {
    char *base;
    size_t size;
};

/**
 * Where peer @p from stages what it sends to peer @p to, for the meeting numbered @p step. A fitted
 * lane is known only to those two.
 */
static inline struct rdzv_lane rdzv_lane(const struct rdzv_comm *comm, const struct rdzv_call *call,
                                         int from, int to, uint64_t step)
{
    bool traded = rdzv_lanes_are_traded(comm, call), swapped = traded && comm->lanes_swapped;
    int owner = swapped ? to : from, other = swapped ? from : to;
    size_t area = traded ? RDZV_TRADED_AREA : step % 2;
    struct rdzv_part lane = {0};

    if (rdzv_lanes_are_fitted(comm, call)) {
        lane = from == comm->me ? comm->peers[to].lane_to : comm->peers[from].lane_from;
    } else {
        lane.size = rdzv_lane_size(comm, call);
        if (call->pattern->send_shares)
            lane.offset = (size_t)(other < owner ? other : other - 1) * lane.size;
    }
    return (struct rdzv_lane){
        comm->staging->views[owner].base + area * rdzv_area_size(comm) + lane.offset, lane.size};
}
