/* SPDX-License-Identifier: MIT */
/*
 * Where a sender stages its parts. A lane is filled before a meeting, and read until the next.
 *
 * A rank's staging window has two areas, which alternate with the meetings. Where the back end
 * trades lanes, a third serves the calls that have a lane for each pair of peers. The two swap
 * lanes once they have read them, so each fills memory that is still in its cache. It has to be an
 * area apart, as the next call's pattern may differ while this one's lanes are still being read.
 */
#pragma once

#include "collectives/backend.h"
#include "collectives/board.h"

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

/** An area has a lane for each receiver, or a single one if all get the same bytes. */
static inline size_t rdzv_lane_size(const struct rdzv_comm *comm, const struct rdzv_call *call)
{
    if (!call->pattern->send_shares || comm->peer_count <= 2)
        return rdzv_area_size(comm);
    return rdzv_area_size(comm) / (size_t)(comm->peer_count - 1) / RDZV_LINE * RDZV_LINE;
}

static inline bool rdzv_lanes_are_traded(const struct rdzv_comm *comm, const struct rdzv_call *call)
{
    return comm->backend->trades_lanes && (call->pattern->send_shares || comm->peer_count == 2);
}

/** Every peer calls this after reading a round in which any of them staged. */
static inline void rdzv_swap_lanes(struct rdzv_comm *comm, const struct rdzv_call *call)
{
    comm->lanes_swapped ^= rdzv_lanes_are_traded(comm, call);
}

/** Where peer @p from stages what it sends to peer @p to, for the meeting numbered @p step. */
static inline char *rdzv_lane(const struct rdzv_comm *comm, const struct rdzv_call *call, int from,
                              int to, uint64_t step)
{
    bool traded = rdzv_lanes_are_traded(comm, call), swapped = traded && comm->lanes_swapped;
    int owner = swapped ? to : from, other = swapped ? from : to;
    size_t area = traded ? RDZV_TRADED_AREA : step % 2;
    size_t index = call->pattern->send_shares ? (size_t)(other < owner ? other : other - 1) : 0;

    return comm->staging->views[owner].base + area * rdzv_area_size(comm) +
           (index > 0 ? index * rdzv_lane_size(comm, call) : 0);
}
