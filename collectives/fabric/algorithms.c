/* SPDX-License-Identifier: MIT */
/*
 * The collectives across nodes, as direct exchanges with no ring or tree. A large all-reduce or
 * reduce is a reduce-scatter and then an all-gather or gather; a large broadcast is a scatter and
 * then an all-gather. One kernel call reduces each element from all ranks' inputs, so the result is
 * bitwise the same however the ranks are spread over nodes.
 */
#include "collectives/fabric/algorithms.h"

#include <stdlib.h>

#include "collectives/fabric/eager.h"
#include "collectives/fabric/parts.h"
#include "collectives/node/schedule.h"

enum {
    /* Up to this many bytes per rank, one direct exchange is preferred to two phases. */
    DIRECT_MAX = 128 << 10,

    /* The smallest share. Smaller ones only add messages, so a small buffer uses few ranks. */
    SHARE_MIN = 4 << 10,

    /* The scratch memory of one round of a reduction, but at least SHARE_MIN per rank. */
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

/* Each rank starts with its own neighbour, so that the first parts do not all go to one rank. */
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

/** A variable-size phase of @p call. The caller fills comm->parts: sends, and then receives. */
static struct rdzv_coll variable_size_phase(const struct rdzv_comm *comm,
                                            const struct rdzv_coll *call, enum rdzv_coll_op like)
{
    struct rdzv_coll phase = *call;

    phase.pattern = &rdzv_patterns[like];
    phase.sends = comm->parts;
    phase.recvs = comm->parts + comm->size;
    return phase;
}

/** Reduce in rounds, to bound the scratch memory. Each round takes a slice from every rank. */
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

/** The first phase of a two-phase call, which splits the buffer into one share per rank. */
static struct rdzv_coll in_shares(const struct rdzv_comm *comm, const struct rdzv_coll *call,
                                  enum rdzv_coll_op like)
{
    struct rdzv_coll phase = *call;

    phase.pattern = &rdzv_patterns[like];
    phase.share = roundup(MAX(howmany(call->limit, (size_t)comm->size), SHARE_MIN), RDZV_ALIGN);
    return phase;
}

/** Reduce-scatter into @p own, and then all-gather the shares, or gather them to the root. */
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

    /* After a failure the provider may still be reading this buffer, so halt before freeing. */
    enum rdzv_status status = reduce_and_gather(comm, call, phase, own);
    if (status != RDZV_OK) {
        status = rdzv_comm_fail(comm, status);
        rdzv_transfers_halt(comm);
    }
    free(own);
    return status;
}

/** Scatter from the root, and then all-gather: each rank sends its share to all but the root. */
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

/* A direct reduction of short parts takes one round, so it uses each inline payload once. */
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
