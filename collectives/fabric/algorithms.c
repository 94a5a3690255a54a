/* SPDX-License-Identifier: MIT */
/*
 * The collectives across nodes. An element is reduced by one kernel call that sees every rank's
 * input, so its bits are those that one node would give, however the ranks are spread.
 */
#include "collectives/fabric/algorithms.h"

#include <stdlib.h>

#include "collectives/fabric/eager.h"
#include "collectives/fabric/parts.h"
#include "collectives/node/schedule.h"

enum {
    /* A rank sends or receives up to this in all, rather than take a second round. */
    DIRECT_MAX = 128 << 10,

    /* Shorter shares would only multiply the messages, so small buffers go to few ranks. */
    SHARE_MIN = 4 << 10,

    /* The inputs of one round of a reduction, unless that leaves each less than SHARE_MIN. */
    INPUTS_MAX = 4 << 20,
};

void *rdzv_fabric_scratch(struct rdzv_comm *comm, size_t size)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);

    if (size > fabric->scratch_size) {
        free(fabric->scratch);
        fabric->scratch = malloc(size);
        fabric->scratch_size = fabric->scratch ? size : 0;
    }
    if (!fabric->scratch)
        rdzv_set_errmsg("out of memory for %zu bytes from other ranks", size);
    return fabric->scratch;
}

/* Each rank starts at a different one, so that no one link carries everybody's first part. */
static void start_remote_parts(struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    for (int turn = 1; turn < comm->size; turn++) {
        int from = (comm->rank + comm->size - turn) % comm->size;
        struct rdzv_part part = rdzv_coll_received(call, from, comm->rank);

        if (part.size == 0 || !rdzv_is_remote(comm, from))
            continue;
        if (rdzv_eager_is_inline(comm, from, comm->rank, part.size))
            rdzv_eager_unpack(comm, from, call->recv + part.offset, part.size);
        else
            rdzv_part_receive(comm, from, call->recv + part.offset, part.size);
    }
    for (int turn = 1; turn < comm->size; turn++) {
        int to = (comm->rank + turn) % comm->size;
        struct rdzv_part part = rdzv_coll_sent(call, comm->rank, to);

        if (part.size > 0 && rdzv_is_remote(comm, to) &&
            !rdzv_eager_is_inline(comm, comm->rank, to, part.size))
            rdzv_part_send(comm, to, call->send + part.offset, part.size);
    }
}

static void name_slow_ranks(const struct rdzv_comm *comm)
{
    struct rdzv_ranges ranks = {0};

    for (int rank = 0; rank < comm->size; rank++) {
        if (rdzv_fabric_of(comm)->remotes[rank].parts.awaited > 0)
            rdzv_ranges_add(&ranks, (uint32_t)rank);
    }
    rdzv_set_errmsg("%s: still exchanging data with %s of %d", rdzv_errmsg(),
                    rdzv_ranges_finish(&ranks), comm->size);
    rdzv_group_blame(comm->group, RDZV_ERR_TIMEOUT, &ranks);
}

enum rdzv_status rdzv_fabric_move(struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    struct rdzv_call_summary summary;

    start_remote_parts(comm, call);

    enum rdzv_status status = rdzv_schedule_propose(comm, call, RDZV_OK, &summary);
    if (status == RDZV_OK)
        status = rdzv_schedule_run(comm, call, &summary);
    return status == RDZV_OK ? rdzv_parts_await(comm, name_slow_ranks) : status;
}

/** A phase of @p call, whose parts are in the communicator's tables: sends, and then receives. */
static struct rdzv_coll variable_size_phase(const struct rdzv_comm *comm,
                                            const struct rdzv_coll *call, enum rdzv_coll_op like)
{
    struct rdzv_coll phase = *call;

    phase.pattern = &rdzv_patterns[like];
    phase.sends = comm->parts;
    phase.recvs = comm->parts + comm->size;
    return phase;
}

/** Round by round, collect a slice of every rank's input, and reduce them. */
static enum rdzv_status reduce_parts(struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    const void **inputs = comm->inputs;
    size_t ranks = (size_t)comm->size;
    size_t step = roundup(MIN(call->share, MAX(INPUTS_MAX / ranks, SHARE_MIN)), RDZV_ALIGN);
    struct rdzv_part own = rdzv_coll_sent(call, comm->rank, comm->rank);
    struct rdzv_coll round = variable_size_phase(comm, call, RDZV_COLL_ALL_TO_ALLV);
    struct rdzv_part *sends = comm->parts, *recvs = sends + ranks;

    round.recv = rdzv_fabric_scratch(comm, ranks * step);
    if (!round.recv)
        return RDZV_ERR_NOMEM;

    for (size_t start = 0; start < call->share; start += step) {
        struct rdzv_part mine = rdzv_slice(own, start, step);

        for (int rank = 0; rank < comm->size; rank++) {
            sends[rank] = rdzv_slice(rdzv_coll_sent(call, comm->rank, rank), start, step);
            recvs[rank] = (struct rdzv_part){(size_t)rank * step, mine.size};
            inputs[rank] = round.recv + recvs[rank].offset;
        }
        sends[comm->rank].size = recvs[comm->rank].size = 0;
        inputs[comm->rank] = call->send + mine.offset;

        enum rdzv_status status = rdzv_fabric_move(comm, &round);
        if (status != RDZV_OK)
            return status;
        if (mine.size > 0)
            comm->backend->reduce(comm, &call->signature, call->recv + start, inputs, comm->size,
                                  mine.size);
    }
    return RDZV_OK;
}

/** The first phase of a call whose buffer is cut into a share for each rank. */
static struct rdzv_coll in_shares(const struct rdzv_comm *comm, const struct rdzv_coll *call,
                                  enum rdzv_coll_op like)
{
    struct rdzv_coll phase = *call;

    phase.pattern = &rdzv_patterns[like];
    phase.share = roundup(MAX(howmany(call->limit, (size_t)comm->size), SHARE_MIN), RDZV_ALIGN);
    return phase;
}

/** Each rank reduces one share into @p own, and then those who want the result gather it. */
static enum rdzv_status reduce_and_gather(struct rdzv_comm *comm, const struct rdzv_coll *call,
                                          struct rdzv_coll phase, char *own)
{
    phase.recv = own;
    enum rdzv_status status = reduce_parts(comm, &phase);
    if (status != RDZV_OK)
        return status;

    phase.pattern =
        &rdzv_patterns[call->pattern->to_root ? RDZV_COLL_GATHER : RDZV_COLL_ALL_GATHER];
    phase.send = own;
    phase.recv = call->recv;
    phase.window =
        rdzv_window_holding(&comm->windows, own, rdzv_coll_share(&phase, comm->rank).size);
    return rdzv_fabric_move(comm, &phase);
}

static enum rdzv_status reduce_in_shares(struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    struct rdzv_coll phase = in_shares(comm, call, RDZV_COLL_REDUCE_SCATTER);

    if (!call->pattern->to_root || comm->rank == call->signature.root)
        return reduce_and_gather(comm, call, phase,
                                 call->recv + rdzv_coll_share(&phase, comm->rank).offset);

    char *own = malloc(phase.share);
    if (!own)
        return rdzv_fail_nomem("a share of the result");

    /* After a failure the provider may still be reading it. */
    enum rdzv_status status = reduce_and_gather(comm, call, phase, own);
    if (status != RDZV_OK) {
        status = rdzv_comm_fail(comm, status);
        rdzv_transfers_halt(comm);
    }
    free(own);
    return status;
}

/** The root scatters the buffer, and each rank passes its share to all but the root. */
static enum rdzv_status broadcast_in_shares(struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    struct rdzv_coll scatter = in_shares(comm, call, RDZV_COLL_SCATTER);
    struct rdzv_part own = rdzv_coll_share(&scatter, comm->rank), nothing = {0, 0};
    int root = call->signature.root;

    scatter.recv = call->recv + own.offset;
    enum rdzv_status status = rdzv_fabric_move(comm, &scatter);
    if (status != RDZV_OK)
        return status;
    if (comm->rank == root && call->recv != call->send)
        comm->backend->copy(comm, call->recv, call->send, call->limit);

    struct rdzv_coll forward = variable_size_phase(comm, call, RDZV_COLL_PERMUTE);
    struct rdzv_part *sends = comm->parts, *recvs = sends + comm->size;
    for (int rank = 0; rank < comm->size; rank++) {
        sends[rank] = rank == root ? nothing : own;
        recvs[rank] = comm->rank == root ? nothing : rdzv_coll_share(&scatter, rank);
    }
    forward.send = call->recv;
    forward.window = rdzv_window_holding(&comm->windows, call->recv, call->limit);
    return rdzv_fabric_move(comm, &forward);
}

/* A reduction then takes one round if its parts are short, so an inline payload is used once. */
bool rdzv_fabric_goes_direct(const struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    return comm->size == 2 || call->share <= DIRECT_MAX / (size_t)comm->size;
}

enum rdzv_status rdzv_fabric_run(struct rdzv_comm *comm, const struct rdzv_coll *call,
                                 bool remote_only)
{
    enum rdzv_coll_op op = call->signature.op;
    bool direct = rdzv_fabric_goes_direct(comm, call);

    (void)remote_only;
    if (call->share == 0 && !call->pattern->variable_size)
        return RDZV_OK;
    if (!direct && op == RDZV_COLL_BROADCAST)
        return broadcast_in_shares(comm, call);
    if (!direct && (op == RDZV_COLL_ALL_REDUCE || op == RDZV_COLL_REDUCE))
        return reduce_in_shares(comm, call);
    return call->pattern->reduces ? reduce_parts(comm, call) : rdzv_fabric_move(comm, call);
}
