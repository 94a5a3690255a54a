/* SPDX-License-Identifier: MIT */
/*
 * Checks a call's arguments on two levels, before any buffer is written. The ranks of each node
 * compare theirs in shared memory, and then each rank receives a call header from every other node.
 * So every call is also a barrier, and no sender runs far ahead.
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

/** A sender adds each part's digest and its receiver subtracts it, so matching sizes sum to 0. */
static uint64_t checksum_of(const struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    uint64_t checksum = 0;

    for (int rank = 0; rank < comm->size; rank++)
        checksum += digest(comm->rank, rank, call->sends[rank].size) -
                    digest(rank, comm->rank, call->recvs[rank].size);
    return checksum;
}

/* A node sends no header until all its ranks have called, so only the whole node can be named. */
static void name_missing_nodes(const struct rdzv_comm *comm)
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

/** Compare every node's signature with node 0's, and add the nodes' checksums to @p checksum. */
static enum rdzv_status compare_headers(const struct rdzv_comm *comm, uint64_t *checksum)
{
    const struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    enum rdzv_status status = RDZV_OK;

    for (int rank = 0; rank < comm->size && status == RDZV_OK; rank++) {
        const struct rdzv_call_header *header = &fabric->call_headers[fabric->remotes[rank].node];

        if (fabric->remotes[rank].local_rank != 0)
            continue;
        status = rdzv_compare_signatures(0, &fabric->call_headers[0].signature, rank,
                                         &header->signature);
        *checksum += header->size_checksum;
    }
    return status;
}

static bool never(const struct rdzv_comm *comm, void *context)
{
    (void)comm, (void)context;
    return false;
}

/** After a bad checksum: exchange the sizes. The receiver of a mismatch ends the communicator. */
static enum rdzv_status find_size_mismatch(struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    size_t table_size = (size_t)comm->size * sizeof(size_t);
    size_t *sending = rdzv_fabric_scratch(comm, 2 * table_size);

    if (!sending)
        return RDZV_ERR_NOMEM;

    size_t *coming = sending + comm->size;
    struct rdzv_coll sizes = {
        .signature = {.op = RDZV_COLL_ALL_TO_ALL},
        .pattern = &rdzv_patterns[RDZV_COLL_ALL_TO_ALL],
        .send = (char *)sending,
        .recv = (char *)coming,
        .share = sizeof(size_t),
        .limit = table_size,
    };
    for (int rank = 0; rank < comm->size; rank++)
        sending[rank] = call->sends[rank].size;
    rdzv_fabric_of(comm)->inlining = false; /* The inline payloads belong to the caller's call. */

    enum rdzv_status status = rdzv_fabric_move(comm, &sizes);
    for (int from = 0; from < comm->size && status == RDZV_OK; from++)
        status = rdzv_compare_sizes(from, coming[from], comm->rank, call->recvs[from].size);
    if (status != RDZV_OK)
        return status;
    return rdzv_await(comm, &(struct rdzv_condition){never, NULL, NULL});
}

static void fill_own_header(struct rdzv_comm *comm, const struct rdzv_signature *signature)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct rdzv_call_header *own = &fabric->call_headers[fabric->remotes[comm->rank].node];

    own->signature = *signature;
    own->signature.transport = RDZV_TRANSPORT_AUTO; /* Nodes may choose different transports. */
    own->size_checksum = 0;
    for (int local = 0; local < comm->local_size; local++)
        own->size_checksum += rdzv_desc_of(comm, local)->size_checksum;
}

enum rdzv_status rdzv_fabric_agree(struct rdzv_comm *comm, const struct rdzv_signature *signature,
                                   const struct rdzv_coll *call, enum rdzv_status status)
{
    bool variable = status == RDZV_OK && call && call->pattern->variable_size;
    uint64_t checksum = 0;

    rdzv_next_desc(comm)->size_checksum = variable ? checksum_of(comm, call) : 0;
    status = rdzv_agree(comm, signature, status);
    if (status != RDZV_OK)
        return status;

    const struct rdzv_coll *inlined = call && rdzv_fabric_goes_direct(comm, call) ? call : NULL;
    fill_own_header(comm, signature);
    status = rdzv_eager_exchange(comm, inlined, name_missing_nodes);
    if (status == RDZV_OK)
        status = compare_headers(comm, &checksum);
    return status == RDZV_OK && variable && checksum != 0 ? find_size_mismatch(comm, call) : status;
}
