/* SPDX-License-Identifier: MIT */
/* Finds a rank's peers through the daemon, and shares one segment among them. */
#include "collectives/node/setup.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "collectives/core/failure.h"
#include "collectives/node/fd_passing.h"
#include "collectives/node/segment.h"

/** What a rank tells the others of its node. */
struct introduction {
    int32_t rank;
    uint64_t process;
    uint8_t processors[128];   /* The start of its affinity mask. */
    struct rdzv_ticket ticket; /* Only the first peer's is used. */
};

static enum rdzv_status check_patience(void *context)
{
    struct rdzv_comm *comm = context;

    if (rdzv_client_is_cancelled(comm->client))
        return rdzv_fail(RDZV_ERR_CANCELLED, "cancelled");
    if (rdzv_comm_deadline(comm) <= rdzv_client_now(comm->client))
        return rdzv_fail(RDZV_ERR_TIMEOUT, "timed out sharing memory with the node's other ranks");
    return rdzv_group_status(comm->group);
}

/** Gather within the node only, so that the cost does not grow with the square of the job. */
static enum rdzv_status introduce(struct rdzv_comm *comm, const struct introduction *mine,
                                  struct introduction *all)
{
    struct rdzv_group *node;

    if (!rdzv_comm_spans_nodes(comm))
        return rdzv_group_all_gather(comm->group, mine, all, sizeof(*mine),
                                     rdzv_comm_time_left(comm));

    int number = rdzv_group_node(comm->group);
    enum rdzv_status status = rdzv_group_split_as(comm->group, "node", number, comm->rank,
                                                  rdzv_comm_time_left(comm), &node);
    if (status != RDZV_OK)
        return status;
    status = rdzv_group_all_gather(node, mine, all, sizeof(*mine), rdzv_comm_time_left(comm));
    if (rdzv_leave_after(node, status) == RDZV_OK)
        return RDZV_OK;

    /* The communicator's own group names a lost rank by the number that people know. */
    rdzv_reword("on node %d, counting its ranks from 0: %s", number, rdzv_errmsg());
    return rdzv_prefer_loss(comm->group, rdzv_comm_deadline(comm), status);
}

static void seat_peers(struct rdzv_comm *comm, const struct introduction *all)
{
    int processors = 0;

    for (int peer = 0; peer < comm->peer_count; peer++) {
        comm->peers[peer].rank = all[peer].rank;
        comm->peers[peer].process = all[peer].process;
    }
    for (size_t i = 0; i < sizeof(all->processors); i++) {
        unsigned any = 0;

        for (int peer = 0; peer < comm->peer_count; peer++)
            any |= all[peer].processors[i];
        processors += __builtin_popcount(any);
    }
    comm->crowded = comm->peer_count > processors;
}

static enum rdzv_status take_segment(struct rdzv_comm *comm, const struct rdzv_ticket *ticket)
{
    struct rdzv_patience patience = {check_patience, comm};
    int fd;
    enum rdzv_status status = rdzv_handover_take(ticket, patience, &fd);

    if (status == RDZV_OK && !rdzv_descriptor_adopt(&comm->segment, fd))
        return rdzv_fail_errno("cannot keep the node's shared memory");
    if (status != RDZV_ERR_UNREACHABLE)
        return status;
    rdzv_set_errmsg("rank %d cannot reach rank %d on its node (%s): if they are in different "
                    "network namespaces, give each its own RDZV_NODE",
                    comm->rank, comm->peers[0].rank, rdzv_errmsg());
    return rdzv_prefer_loss(comm->group, rdzv_comm_deadline(comm), RDZV_ERR_UNSUPPORTED);
}

static enum rdzv_status share_segment(struct rdzv_comm *comm, struct introduction *all)
{
    struct introduction mine;
    struct rdzv_patience patience = {check_patience, comm};
    enum rdzv_status status = RDZV_OK;
    int listener = -1;
    cpu_set_t allowed;

    memset(&mine, 0, sizeof(mine)); /* The padding is sent too. */
    mine.rank = comm->rank;
    mine.process = comm->process;
    if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0)
        memcpy(mine.processors, &allowed, MIN(sizeof(allowed), sizeof(mine.processors)));
    else
        memset(mine.processors, 0xff, sizeof(mine.processors)); /* More than the mask holds. */

    if (comm->me == 0)
        status = rdzv_segment_create(comm->board_size, patience, &comm->segment);
    if (status == RDZV_OK && comm->me == 0 && comm->peer_count > 1)
        status = rdzv_handover_open(&mine.ticket, &listener);
    if (status == RDZV_OK)
        status = introduce(comm, &mine, all);
    if (status == RDZV_OK) {
        seat_peers(comm, all);
        status = comm->me > 0 ? take_segment(comm, &all[0].ticket)
                              : rdzv_handover_give(&mine.ticket, listener, comm->segment.fd,
                                                   comm->peer_count - 1, patience);
    }
    if (listener >= 0)
        close(listener);
    return status;
}

static size_t seat_size(const struct rdzv_comm *comm)
{
    return sizeof(struct rdzv_seat) + 2 * comm->note_size;
}

static size_t flags_offset(const struct rdzv_comm *comm)
{
    return sizeof(struct rdzv_board) + (size_t)comm->peer_count * seat_size(comm);
}

static enum rdzv_status map_board(struct rdzv_comm *comm)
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

enum rdzv_status rdzv_node_join(struct rdzv_comm *comm)
{
    size_t peers = (size_t)comm->peer_count;
    size_t body = MAX(RDZV_NOTE_BODY_MIN, peers * sizeof(struct rdzv_listing));
    size_t flags = comm->options.memory == RDZV_MEMORY_CUDA ? peers * peers : 0;
    struct introduction *all = calloc(peers, sizeof(*all));

    comm->peers = calloc(peers, sizeof(*comm->peers));
    comm->note_size = roundup(sizeof(struct rdzv_note) + body, RDZV_LINE);
    comm->board_size =
        roundup(flags_offset(comm) + flags * sizeof(*comm->flags), (size_t)getpagesize());

    enum rdzv_status status =
        all && comm->peers ? share_segment(comm, all) : rdzv_fail_nomem("the node's ranks");
    free(all);
    return status == RDZV_OK ? map_board(comm) : status;
}

void rdzv_node_leave(struct rdzv_comm *comm)
{
    if (comm->board && !comm->board_in_use)
        munmap(comm->board, comm->board_size);
    rdzv_descriptor_close(&comm->segment);
    free(comm->peers);
}
