/* SPDX-License-Identifier: MIT */
/* Lays out the board, and holds meetings at it. */
#include "collectives/node/barrier.h"

#include <sys/mman.h>
#include <unistd.h>

#include "collectives/core/failure.h"
#include "collectives/node/segment.h"
#include "collectives/node/wait.h"
#include "common/ranges.h"

static size_t seat_size(const struct rdzv_comm *comm)
{
    return sizeof(struct rdzv_seat) + 2 * comm->note_size;
}

static size_t flags_offset(const struct rdzv_comm *comm)
{
    return sizeof(struct rdzv_board) + (size_t)comm->peer_count * seat_size(comm);
}

void rdzv_board_measure(struct rdzv_comm *comm)
{
    size_t peers = (size_t)comm->peer_count;
    size_t body = MAX(RDZV_NOTE_BODY_MIN, peers * sizeof(struct rdzv_listing));
    size_t flags = comm->options.memory == RDZV_MEMORY_CUDA ? peers * peers : 0;

    comm->note_size = roundup(sizeof(struct rdzv_note) + body, RDZV_LINE);
    comm->board_size =
        roundup(flags_offset(comm) + flags * sizeof(*comm->flags), (size_t)getpagesize());
}

enum rdzv_status rdzv_board_map(struct rdzv_comm *comm)
{
    comm->board = rdzv_segment_map(comm->segment.fd, 0, comm->board_size);
    if (!comm->board)
        return RDZV_ERR_SYSTEM;
    for (int peer = 0; peer < comm->peer_count; peer++)
        comm->peers[peer].seat =
            (void *)((char *)(comm->board + 1) + (size_t)peer * seat_size(comm));
    if (comm->options.memory == RDZV_MEMORY_CUDA)
        comm->flags = (void *)((char *)comm->board + flags_offset(comm));
    return RDZV_OK;
}

void rdzv_board_unmap(struct rdzv_comm *comm)
{
    if (comm->board && !comm->board_in_use)
        munmap(comm->board, comm->board_size);
    comm->board = NULL;
}

void rdzv_board_close_gates(struct rdzv_comm *comm)
{
    for (int peer = 0; comm->flags && peer < comm->peer_count; peer++) {
        uint64_t open = 0;

        /* A stream compares by signed difference. */
        atomic_compare_exchange_strong(rdzv_gate(comm, peer), &open, (uint64_t)-1);
    }
}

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
