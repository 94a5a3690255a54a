/* SPDX-License-Identifier: MIT */
/*
 * Before anything is written, the ranks of each node agree on the call, and then every rank hears
 * one rank of each other node state it. So a call is also a barrier, and no sender runs far ahead.
 */
#include "collectives/fabric/agree.h"

#include <stdlib.h>

#include "collectives/fabric/algorithms.h"
#include "collectives/fabric/eager.h"
#include "collectives/node/agree.h"
#include "collectives/node/wait.h"

static uint64_t digest(int from, int to, size_t size)
{
    return rdzv_mix(rdzv_mix((uint64_t)from << 32 | (uint64_t)to) + size);
}

/** Senders add what receivers take away, so the ranks' balances cancel if all pairs agree. */
static uint64_t balance_of(const struct rdzv_comm *comm, const struct rdzv_call *call)
{
    uint64_t balance = 0;

    for (int rank = 0; rank < comm->size; rank++)
        balance += digest(comm->rank, rank, call->sends[rank].size) -
                   digest(rank, comm->rank, call->recvs[rank].size);
    return balance;
}

/* A node is silent until all its ranks have come, so from here they cannot be told apart. */
static void name_the_silent(const struct rdzv_comm *comm)
{
    const struct rdzv_remote *remotes = rdzv_fabric_of(comm)->remotes;
    bool *silent = calloc((size_t)comm->size, sizeof(*silent));
    struct rdzv_ranges ranks = {0};
    bool certain = true;

    if (!silent)
        return;
    for (int rank = 0; rank < comm->size; rank++)
        silent[remotes[rank].node] |= remotes[rank].parts.awaited > 0;
    for (int rank = 0; rank < comm->size; rank++) {
        if (silent[remotes[rank].node]) {
            rdzv_ranges_add(&ranks, (uint32_t)rank);
            certain &= remotes[rank].local_size == 1;
        }
    }
    rdzv_set_errmsg("%s: missing %s%s of %d", rdzv_errmsg(), certain ? "" : "one or more of ",
                    rdzv_ranges_finish(&ranks), comm->size);
    rdzv_group_blame(comm->group, RDZV_ERR_TIMEOUT, &ranks);
    free(silent);
}

static enum rdzv_status compare_stances(const struct rdzv_comm *comm, uint64_t *balance)
{
    const struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    enum rdzv_status status = RDZV_OK;

    for (int rank = 0; rank < comm->size && status == RDZV_OK; rank++) {
        const struct rdzv_stance *stance = &fabric->stances[fabric->remotes[rank].node];

        if (fabric->remotes[rank].local_rank != 0)
            continue;
        status =
            rdzv_compare_signatures(0, &fabric->stances[0].signature, rank, &stance->signature);
        *balance += stance->balance;
    }
    return status;
}

static bool never(const struct rdzv_comm *comm, void *context)
{
    (void)comm, (void)context;
    return false;
}

/** All ranks know that some pair disagrees. Its receiver finds out, and ends the communicator. */
static enum rdzv_status find_the_pair(struct rdzv_comm *comm, const struct rdzv_call *call)
{
    size_t table_size = (size_t)comm->size * sizeof(size_t);
    size_t *sending = rdzv_fabric_scratch(comm, 2 * table_size);

    if (!sending)
        return RDZV_ERR_NOMEM;

    size_t *coming = sending + comm->size;
    struct rdzv_call sizes = {
        .signature = {.op = RDZV_OP_ALL_TO_ALL},
        .pattern = &rdzv_patterns[RDZV_OP_ALL_TO_ALL],
        .send = (char *)sending,
        .recv = (char *)coming,
        .share = sizeof(size_t),
        .limit = table_size,
    };
    for (int rank = 0; rank < comm->size; rank++)
        sending[rank] = call->sends[rank].size;
    rdzv_fabric_of(comm)->enclosing = false; /* The letters hold the call's parts, not these. */

    enum rdzv_status status = rdzv_fabric_move(comm, &sizes);
    for (int from = 0; from < comm->size && status == RDZV_OK; from++)
        status = rdzv_compare_sizes(from, coming[from], comm->rank, call->recvs[from].size);
    if (status != RDZV_OK)
        return status;
    return rdzv_await(comm, &(struct rdzv_condition){never, NULL, NULL});
}

static enum rdzv_status take_stance(struct rdzv_comm *comm, const struct rdzv_signature *signature)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);

    if (!fabric->stances)
        fabric->stances =
            calloc((size_t)rdzv_group_node_count(comm->group), sizeof(*fabric->stances));
    if (!fabric->stances)
        return rdzv_fail_nomem("the other nodes' calls");

    struct rdzv_stance *own = &fabric->stances[fabric->remotes[comm->rank].node];
    own->signature = *signature;
    own->signature.transport = RDZV_TRANSPORT_AUTO; /* Each node may choose for itself. */
    own->balance = 0;
    for (int peer = 0; peer < comm->peer_count; peer++)
        own->balance += rdzv_note_of(comm, peer)->balance;
    return RDZV_OK;
}

enum rdzv_status rdzv_fabric_agree(struct rdzv_comm *comm, const struct rdzv_signature *signature,
                                   const struct rdzv_call *call, enum rdzv_status status)
{
    bool listed = status == RDZV_OK && call && call->pattern->listed;
    uint64_t balance = 0;

    rdzv_next_note(comm)->balance = listed ? balance_of(comm, call) : 0;
    status = rdzv_agree(comm, signature, status);
    if (status == RDZV_OK)
        status = take_stance(comm, signature);
    if (status == RDZV_OK)
        status = rdzv_letters_exchange(
            comm, call && rdzv_fabric_goes_direct(comm, call) ? call : NULL, name_the_silent);
    if (status == RDZV_OK)
        status = compare_stances(comm, &balance);
    return status == RDZV_OK && listed && balance != 0 ? find_the_pair(comm, call) : status;
}
