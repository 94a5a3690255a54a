/* SPDX-License-Identifier: MIT */
/* Runs the node barrier, and names the ranks that fail to arrive. */
#include "collectives/node/barrier.h"

#include "collectives/core/failure.h"
#include "collectives/core/futex.h"
#include "collectives/node/wait.h"

enum {
    STEPS_PER_INTERRUPT_CHECK = 16 /* A step copies at most a staging buffer. */
};

static bool has_arrived(const struct rdzv_comm *comm, int local)
{
    return atomic_load(&rdzv_desc_at(comm, local, comm->step)->step) == comm->step;
}

/** The first local rank from @p local on that has not arrived, or comm->local_size. */
static int first_absent(const struct rdzv_comm *comm, int local)
{
    while (local < comm->local_size && has_arrived(comm, local))
        local++;
    return local;
}

static bool all_have_arrived(const struct rdzv_comm *comm, void *context)
{
    int *absent = context;

    *absent = first_absent(comm, *absent);
    return *absent == comm->local_size;
}

static enum rdzv_status check_no_peer_left(struct rdzv_comm *comm, void *context)
{
    for (int local = *(int *)context; local < comm->local_size; local++) {
        /* Check gone first: a rank may arrive at its last barrier and leave between the loads. */
        if (atomic_load(&comm->locals[local].slot->gone) && !has_arrived(comm, local))
            return rdzv_fail_for_leaver(comm, comm->locals[local].rank);
    }
    return RDZV_OK;
}

static void blame_absent_ranks(const struct rdzv_comm *comm)
{
    struct rdzv_ranges absent = {0};

    for (int local = 0; local < comm->local_size; local++) {
        if (!has_arrived(comm, local))
            rdzv_ranges_add(&absent, (uint32_t)comm->locals[local].rank);
    }
    rdzv_set_errmsg("%s: missing %s of %d", rdzv_errmsg(), rdzv_ranges_finish(&absent), comm->size);
    rdzv_group_blame(comm->group, RDZV_ERR_TIMEOUT, &absent);
}

static enum rdzv_status await_peers(struct rdzv_comm *comm, int absent)
{
    struct rdzv_condition everybody = {all_have_arrived, check_no_peer_left, &absent};
    enum rdzv_status status = rdzv_await(comm, &everybody);

    if (status == RDZV_OK || rdzv_comm_has_failed(comm))
        return rdzv_comm_health(comm);
    if (status == RDZV_ERR_TIMEOUT)
        blame_absent_ranks(comm);
    return rdzv_comm_fail(comm, status);
}

enum rdzv_status rdzv_node_barrier(struct rdzv_comm *comm)
{
    /* After a failure this rank may have skipped work, so its peers must not see it arrive. */
    if (rdzv_comm_has_failed(comm))
        return rdzv_comm_health(comm);

    /* The slowest rank of a long collective never waits, and must be interruptible too. */
    if ((comm->step + 1) % STEPS_PER_INTERRUPT_CHECK == 0 && rdzv_thread_is_interrupted())
        return rdzv_comm_fail(comm, rdzv_fail(RDZV_ERR_CANCELLED, "cancelled"));

    rdzv_publish_processor(comm);

    struct rdzv_call_desc *desc = rdzv_next_desc(comm);
    atomic_store(&desc->step, ++comm->step);

    int absent = first_absent(comm, 0);
    if (absent < comm->local_size)
        return await_peers(comm, absent);

    /* Only the last rank to arrive wakes the others. In a tie, at least one sees the other. */
    if (atomic_load(&comm->control->sleepers) > 0)
        rdzv_wake_all(comm);

    /* A peer that saw a failure may have reused its buffers, so what was read may be garbage. */
    return rdzv_comm_health(comm);
}

void rdzv_node_depart(struct rdzv_comm *comm)
{
    atomic_store(&comm->slot->gone, true);
    rdzv_wake_all(comm);
}
