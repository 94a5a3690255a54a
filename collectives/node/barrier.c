/* SPDX-License-Identifier: MIT */
/* Holds the barrier, and names the ranks that do not come to it. */
#include "collectives/node/barrier.h"

#include "collectives/core/failure.h"
#include "collectives/core/futex.h"
#include "collectives/node/wait.h"

static bool has_come(const struct rdzv_comm *comm, int peer)
{
    return atomic_load(&rdzv_note_at(comm, peer, comm->step)->step) == comm->step;
}

/** The first peer from @p peer on that has not come, or the number of peers. */
static int first_absent(const struct rdzv_comm *comm, int peer)
{
    while (peer < comm->peer_count && has_come(comm, peer))
        peer++;
    return peer;
}

static bool all_have_come(const struct rdzv_comm *comm, void *context)
{
    int *absent = context;

    *absent = first_absent(comm, *absent);
    return *absent == comm->peer_count;
}

static enum rdzv_status check_departures(struct rdzv_comm *comm, void *context)
{
    for (int peer = *(int *)context; peer < comm->peer_count; peer++) {
        /* In this order: a rank may come to its last meeting and depart in between. */
        if (atomic_load(&comm->peers[peer].seat->gone) && !has_come(comm, peer))
            return rdzv_fail_for_leaver(comm, comm->peers[peer].rank);
    }
    return RDZV_OK;
}

static void name_the_absent(const struct rdzv_comm *comm)
{
    struct rdzv_ranges absent = {0};

    for (int peer = 0; peer < comm->peer_count; peer++) {
        if (!has_come(comm, peer))
            rdzv_ranges_add(&absent, (uint32_t)comm->peers[peer].rank);
    }
    rdzv_set_errmsg("%s: missing %s of %d", rdzv_errmsg(), rdzv_ranges_finish(&absent), comm->size);
    rdzv_group_blame(comm->group, RDZV_ERR_TIMEOUT, &absent);
}

static enum rdzv_status await_peers(struct rdzv_comm *comm, int absent)
{
    struct rdzv_condition everybody = {all_have_come, check_departures, &absent};
    enum rdzv_status status = rdzv_await(comm, &everybody);

    if (status == RDZV_OK || rdzv_comm_has_failed(comm))
        return rdzv_comm_health(comm);
    if (status == RDZV_ERR_TIMEOUT)
        name_the_absent(comm);
    return rdzv_comm_fail(comm, status);
}

enum rdzv_status rdzv_meet(struct rdzv_comm *comm)
{
    /* A rank that failed may have skipped work, so its peers must not take it as present. */
    if (rdzv_comm_has_failed(comm))
        return rdzv_comm_health(comm);

    rdzv_publish_processor(comm);

    struct rdzv_note *note = rdzv_next_note(comm);
    atomic_store(&note->step, ++comm->step);

    int absent = first_absent(comm, 0);
    if (absent < comm->peer_count)
        return await_peers(comm, absent);

    /* Only the last to come wakes the others. Of two that tie, at least one sees both notes. */
    if (atomic_load(&comm->board->sleepers) > 0)
        rdzv_wake_all(comm);

    /* A peer that gave up has its buffers back, so what was read from them may be anything. */
    return rdzv_comm_health(comm);
}

void rdzv_board_depart(struct rdzv_comm *comm)
{
    atomic_store(&comm->peers[comm->me].seat->gone, true);
    rdzv_wake_all(comm);
}
