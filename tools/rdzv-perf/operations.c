/* SPDX-License-Identifier: MIT */
/* The table of collectives, and the buffer sizes and offsets that follow from each row. */
#include "tools/rdzv-perf/operations.h"

#include <stdlib.h>

#include "common/error.h"

static int rank_after(const struct plan *plan, int rank, int distance)
{
    return (rank + plan->ranks + distance) % plan->ranks;
}

static enum rdzv_status all_to_all(struct rdzv_comm *comm, const struct plan *plan,
                                   struct CUstream_st *stream)
{
    return rdzv_all_to_all(comm, plan->send, plan->recv, plan->share_size, stream);
}

static enum rdzv_status all_to_allv(struct rdzv_comm *comm, const struct plan *plan,
                                    struct CUstream_st *stream)
{
    return rdzv_all_to_allv(comm, plan->send, plan->send_sizes, plan->send_offsets, plan->recv,
                            plan->recv_sizes, plan->recv_offsets, stream);
}

static enum rdzv_status all_gather(struct rdzv_comm *comm, const struct plan *plan,
                                   struct CUstream_st *stream)
{
    return rdzv_all_gather(comm, plan->send, plan->recv, plan->share_size, stream);
}

static enum rdzv_status all_reduce(struct rdzv_comm *comm, const struct plan *plan,
                                   struct CUstream_st *stream)
{
    return rdzv_all_reduce(comm, plan->send, plan->recv, plan->share, plan->options->type,
                           plan->options->reduction, stream);
}

static enum rdzv_status reduce_scatter(struct rdzv_comm *comm, const struct plan *plan,
                                       struct CUstream_st *stream)
{
    return rdzv_reduce_scatter(comm, plan->send, plan->recv, plan->share, plan->options->type,
                               plan->options->reduction, stream);
}

static enum rdzv_status reduce(struct rdzv_comm *comm, const struct plan *plan,
                               struct CUstream_st *stream)
{
    return rdzv_reduce(comm, plan->send, plan->recv, plan->share, plan->options->type,
                       plan->options->reduction, plan->options->root, stream);
}

static enum rdzv_status broadcast(struct rdzv_comm *comm, const struct plan *plan,
                                  struct CUstream_st *stream)
{
    return rdzv_broadcast(comm, plan->send, plan->recv, plan->share_size, plan->options->root,
                          stream);
}

static enum rdzv_status scatter(struct rdzv_comm *comm, const struct plan *plan,
                                struct CUstream_st *stream)
{
    return rdzv_scatter(comm, plan->send, plan->recv, plan->share_size, plan->options->root,
                        stream);
}

static enum rdzv_status gather(struct rdzv_comm *comm, const struct plan *plan,
                               struct CUstream_st *stream)
{
    return rdzv_gather(comm, plan->send, plan->recv, plan->share_size, plan->options->root, stream);
}

static enum rdzv_status permute(struct rdzv_comm *comm, const struct plan *plan,
                                struct CUstream_st *stream)
{
    return rdzv_permute(comm, plan->send, plan->recv, plan->share_size, plan->targets, stream);
}

static enum rdzv_status sendrecv(struct rdzv_comm *comm, const struct plan *plan,
                                 struct CUstream_st *stream)
{
    return rdzv_sendrecv(comm, plan->send, plan->share_size, rank_after(plan, plan->rank, 1),
                         plan->recv, plan->share_size, rank_after(plan, plan->rank, -1), stream);
}

const struct operation operations[] = {
    {"all-to-all", all_to_all, EVERY_PAIR, .send_has_shares = true, .recv_has_shares = true},
    {"all-to-allv", all_to_allv, .flow = RAGGED},
    {"all-gather", all_gather, EVERY_PAIR, .recv_has_shares = true, .has_in_place = true},
    {"all-reduce", all_reduce, EVERY_PAIR, .reduces = true, .has_in_place = true},
    {"reduce-scatter", reduce_scatter, EVERY_PAIR, .send_has_shares = true, .reduces = true,
     .has_in_place = true},
    {"reduce", reduce, TO_ROOT, .reduces = true, .has_in_place = true},
    {"broadcast", broadcast, FROM_ROOT, .has_in_place = true},
    {"scatter", scatter, FROM_ROOT, .send_has_shares = true, .has_in_place = true},
    {"gather", gather, TO_ROOT, .recv_has_shares = true, .has_in_place = true},
    {"permute", permute, .flow = SHIFT_BY_HALF},
    {"sendrecv", sendrecv, .flow = RING},
    {0},
};

bool operation_has_root(const struct operation *operation)
{
    return operation->flow == TO_ROOT || operation->flow == FROM_ROOT;
}

static bool has_shares(const struct operation *operation)
{
    return operation->send_has_shares || operation->recv_has_shares;
}

enum rdzv_status plan_init(struct plan *plan, const struct options *options, int rank, int ranks)
{
    *plan = (struct plan){.options = options, .rank = rank, .ranks = ranks};
    plan->send_sizes = calloc(ranks, sizeof(size_t));
    plan->send_offsets = calloc(ranks, sizeof(size_t));
    plan->recv_sizes = calloc(ranks, sizeof(size_t));
    plan->recv_offsets = calloc(ranks, sizeof(size_t));
    plan->targets = calloc(ranks, sizeof(int));
    if (!plan->send_sizes || !plan->send_offsets || !plan->recv_sizes || !plan->recv_offsets ||
        !plan->targets)
        return rdzv_fail_nomem("the tables of the ranks");

    for (int sender = 0; sender < ranks; sender++)
        plan->targets[sender] = rank_after(plan, sender, ranks / 2);
    return RDZV_OK;
}

void plan_free(struct plan *plan)
{
    free(plan->send_sizes);
    free(plan->send_offsets);
    free(plan->recv_sizes);
    free(plan->recv_offsets);
    free(plan->targets);
}

static size_t ragged_boundary(const struct plan *plan, int slice)
{
    double fraction = slice * (slice + 1.0) / (plan->ranks * (plan->ranks + 1.0));

    return (size_t)(fraction * (double)plan->share);
}

/* Slices grow as 1 : 2 : 3 ... with the distance between ranks, so all ranks' totals are equal. */
static struct part ragged_part(const struct plan *plan, int sender, int receiver)
{
    int distance = rank_after(plan, receiver, -sender);
    size_t start = ragged_boundary(plan, distance);

    return (struct part){start, start, ragged_boundary(plan, distance + 1) - start};
}

void plan_resize(struct plan *plan, size_t bytes)
{
    size_t element = rdzv_type_size(plan->options->type);
    size_t shares = has_shares(plan->options->operation) ? plan->ranks : 1;

    plan->share = bytes / element / shares;
    plan->share_size = plan->share * element;
    plan->size = plan->share_size * shares;
    for (int peer = 0; peer < plan->ranks; peer++) {
        struct part sent = ragged_part(plan, plan->rank, peer);
        struct part received = ragged_part(plan, peer, plan->rank);

        plan->send_sizes[peer] = sent.count * element;
        plan->send_offsets[peer] = sent.from * element;
        plan->recv_sizes[peer] = received.count * element;
        plan->recv_offsets[peer] = received.to * element;
    }
}

void plan_set_buffers(struct plan *plan, char *send, char *recv)
{
    const struct operation *operation = plan->options->operation;
    size_t own_share = send == recv ? plan->rank * plan->share_size : 0;

    plan->send = send + (operation->recv_has_shares ? own_share : 0);
    plan->recv = recv + (operation->send_has_shares ? own_share : 0);
}

size_t plan_send_count(const struct plan *plan)
{
    const struct operation *operation = plan->options->operation;

    if (operation->flow == FROM_ROOT && plan->rank != plan->options->root)
        return 0;
    return plan->share * (operation->send_has_shares ? plan->ranks : 1);
}

size_t plan_recv_count(const struct plan *plan)
{
    const struct operation *operation = plan->options->operation;

    if (operation->flow == TO_ROOT && plan->rank != plan->options->root)
        return 0;
    return plan->share * (operation->recv_has_shares ? plan->ranks : 1);
}

static bool sends_to_this_rank(const struct plan *plan, int sender)
{
    switch (plan->options->operation->flow) {
    case TO_ROOT:
        return plan->rank == plan->options->root;
    case FROM_ROOT:
        return sender == plan->options->root;
    case RING:
        return rank_after(plan, sender, 1) == plan->rank;
    case SHIFT_BY_HALF:
        return plan->targets[sender] == plan->rank;
    default:
        return true;
    }
}

struct part plan_part(const struct plan *plan, int sender)
{
    const struct operation *operation = plan->options->operation;

    if (operation->flow == RAGGED)
        return ragged_part(plan, sender, plan->rank);
    return (struct part){
        .from = operation->send_has_shares ? plan->rank * plan->share : 0,
        .to = operation->recv_has_shares ? sender * plan->share : 0,
        .count = sends_to_this_rank(plan, sender) ? plan->share : 0,
    };
}

double plan_bus_factor(const struct plan *plan)
{
    const struct operation *operation = plan->options->operation;
    double ranks = plan->ranks;

    if (operation->flow == RAGGED)
        return 1 - 2 / (ranks * (ranks + 1));
    if (operation->call == all_reduce)
        return 2 * (ranks - 1) / ranks;
    return has_shares(operation) ? (ranks - 1) / ranks : 1;
}
