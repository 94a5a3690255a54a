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

/** What each rank tells its peers, through the daemon. */
struct local_info {
    int32_t rank;
    uint64_t process;
    uint8_t processors[128];                /* The start of its affinity mask. */
    struct rdzv_fd_credentials credentials; /* Only those of local rank 0 are used. */
};

static enum rdzv_status should_stop(void *context)
{
    struct rdzv_comm *comm = context;

    if (rdzv_check_cancelled(comm->client) != RDZV_OK)
        return RDZV_ERR_CANCELLED;
    if (rdzv_comm_deadline(comm) <= rdzv_client_now(comm->client))
        return rdzv_fail(RDZV_ERR_TIMEOUT, "timed out sharing memory with the node's other ranks");
    return rdzv_group_status(comm->group);
}

/** All-gather within the node only, so that the cost is not quadratic in the job's size. */
static enum rdzv_status gather_local_info(struct rdzv_comm *comm, const struct local_info *mine,
                                          struct local_info *all)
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

    /* Prefer the error of the communicator's group, which numbers ranks as the program does. */
    rdzv_reword("on node %d, counting its ranks from 0: %s", number, rdzv_errmsg());
    return rdzv_prefer_loss(comm->group, rdzv_comm_deadline(comm), status);
}

static void record_locals(struct rdzv_comm *comm, const struct local_info *all)
{
    int processors = 0;

    for (int local = 0; local < comm->local_size; local++) {
        comm->locals[local].rank = all[local].rank;
        comm->locals[local].process = all[local].process;
    }
    for (size_t i = 0; i < sizeof(all->processors); i++) {
        unsigned any = 0;

        for (int local = 0; local < comm->local_size; local++)
            any |= all[local].processors[i];
        processors += __builtin_popcount(any);
    }
    comm->oversubscribed = comm->local_size > processors;
}

static enum rdzv_status receive_segment(struct rdzv_comm *comm,
                                        const struct rdzv_fd_credentials *credentials)
{
    struct rdzv_stop_check stop = {should_stop, comm};
    int fd;
    enum rdzv_status status = rdzv_fd_receive(credentials, stop, &fd);

    if (status == RDZV_OK && !rdzv_descriptor_adopt(&comm->segment, fd))
        return rdzv_fail_errno("cannot keep the node's shared memory");
    if (status != RDZV_ERR_UNREACHABLE)
        return status;
    rdzv_set_errmsg("rank %d cannot reach rank %d on its node (%s): if they are in different "
                    "network namespaces, give each its own RDZV_NODE",
                    comm->rank, comm->locals[0].rank, rdzv_errmsg());
    return rdzv_prefer_loss(comm->group, rdzv_comm_deadline(comm), RDZV_ERR_UNSUPPORTED);
}

static enum rdzv_status share_segment(struct rdzv_comm *comm, struct local_info *all)
{
    struct local_info mine;
    struct rdzv_stop_check stop = {should_stop, comm};
    enum rdzv_status status = RDZV_OK;
    int listener = -1;
    cpu_set_t allowed;

    memset(&mine, 0, sizeof(mine)); /* The padding is sent too. */
    mine.rank = comm->rank;
    mine.process = comm->process;
    if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0)
        memcpy(mine.processors, &allowed, MIN(sizeof(allowed), sizeof(mine.processors)));
    else
        memset(mine.processors, 0xff, sizeof(mine.processors)); /* Too many for cpu_set_t. */

    if (comm->local_rank == 0)
        status = rdzv_segment_create(comm->control_size, stop, &comm->segment);
    if (status == RDZV_OK && comm->local_rank == 0 && comm->local_size > 1)
        status = rdzv_fd_listen(&mine.credentials, &listener);
    if (status == RDZV_OK)
        status = gather_local_info(comm, &mine, all);
    if (status == RDZV_OK) {
        record_locals(comm, all);
        status = comm->local_rank > 0 ? receive_segment(comm, &all[0].credentials)
                                      : rdzv_fd_send(&mine.credentials, listener, comm->segment.fd,
                                                     comm->local_size - 1, stop);
    }
    if (listener >= 0)
        close(listener);
    return status;
}

static size_t rank_slot_size(const struct rdzv_comm *comm)
{
    return sizeof(struct rdzv_rank_slot) + 2 * comm->desc_size;
}

static size_t flags_offset(const struct rdzv_comm *comm)
{
    return sizeof(struct rdzv_control_block) + (size_t)comm->local_size * rank_slot_size(comm);
}

static enum rdzv_status map_control_block(struct rdzv_comm *comm)
{
    comm->control = rdzv_segment_map(comm->segment.fd, 0, comm->control_size);
    if (!comm->control)
        return RDZV_ERR_SYSTEM;
    for (int local = 0; local < comm->local_size; local++)
        comm->locals[local].slot =
            (void *)((char *)(comm->control + 1) + (size_t)local * rank_slot_size(comm));
    comm->slot = comm->locals[comm->local_rank].slot;
    if (comm->options.memory == RDZV_MEMORY_CUDA)
        comm->flags = (void *)((char *)comm->control + flags_offset(comm));
    return RDZV_OK;
}

enum rdzv_status rdzv_node_join(struct rdzv_comm *comm)
{
    size_t locals = (size_t)comm->local_size;
    size_t body = MAX(RDZV_DESC_BODY_MIN, locals * sizeof(struct rdzv_part_entry));
    size_t flags = comm->options.memory == RDZV_MEMORY_CUDA ? locals * locals : 0;
    struct local_info *all = calloc(locals, sizeof(*all));

    comm->locals = calloc(locals, sizeof(*comm->locals));
    comm->desc_size = roundup(sizeof(struct rdzv_call_desc) + body, RDZV_ALIGN);
    comm->control_size =
        roundup(flags_offset(comm) + flags * sizeof(*comm->flags), (size_t)getpagesize());

    enum rdzv_status status =
        all && comm->locals ? share_segment(comm, all) : rdzv_fail_nomem("the node's ranks");
    free(all);
    return status == RDZV_OK ? map_control_block(comm) : status;
}

void rdzv_node_leave(struct rdzv_comm *comm)
{
    if (comm->control && !comm->control_in_use)
        munmap(comm->control, comm->control_size);
    rdzv_descriptor_close(&comm->segment);
    free(comm->locals);
}
