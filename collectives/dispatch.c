/* SPDX-License-Identifier: MIT */
/* Chooses how a call runs. Every choice rests only on what all the ranks concerned know. */
#include "collectives/dispatch.h"

#include "collectives/core/backend.h"
#include "collectives/core/failure.h"
#include "collectives/node/agree.h"
#include "collectives/node/schedule.h"

enum {
    /* Up to this, it is cheaper for each rank to reduce everything than to pass two barriers. */
    WHOLE_REDUCTION_MAX = 8 << 10,
};

/** Across nodes, only these split into a part for memcpy and a part for the network. */
static bool is_pairwise(const struct rdzv_coll *call)
{
    return call->pattern->variable_size || call->signature.op == RDZV_COLL_ALL_TO_ALL;
}

static enum rdzv_status check_memcpy(const struct rdzv_comm *comm,
                                     const struct rdzv_call_summary *summary)
{
    if (comm->no_memcpy[0])
        return rdzv_fail(RDZV_ERR_UNSUPPORTED, "the memcpy transport cannot be used: %s",
                         comm->no_memcpy);

    /* A replay would wait for step numbers that were reached long ago. */
    if (summary->any_capturing)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED,
                         "the memcpy transport cannot be captured in a graph: choose auto or nccl");
    return RDZV_OK;
}

/** Copies would take the root's data over its one link once for each peer. NCCL forwards it. */
static bool overloads_the_root(const struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    return call->signature.op == RDZV_COLL_BROADCAST && comm->local_size > 2;
}

static bool memcpy_is_better(const struct rdzv_comm *comm, const struct rdzv_coll *call,
                             const struct rdzv_call_summary *summary)
{
    if (comm->no_memcpy[0] || summary->any_capturing || summary->rounds > 0)
        return false;
    return summary->largest == 0 ||
           (summary->largest >= comm->options.memcpy_threshold && !overloads_the_root(comm, call));
}

/** Decide whether the parts that stay on this node are copied, and connect if they are not. */
static enum rdzv_status choose(struct rdzv_comm *comm, const struct rdzv_coll *call,
                               const struct rdzv_call_summary *summary, bool *copy)
{
    enum rdzv_transport wanted = comm->options.transport;
    bool has_memcpy_path = rdzv_comm_spans_nodes(comm)
                               ? is_pairwise(call)
                               : !call->pattern->reduces || comm->backend->reduce;

    *copy = !comm->network ||
            (has_memcpy_path &&
             (wanted == RDZV_TRANSPORT_MEMCPY ||
              (wanted == RDZV_TRANSPORT_AUTO && memcpy_is_better(comm, call, summary))));
    if (*copy)
        return check_memcpy(comm, summary);

    enum rdzv_status status = comm->network->connect(comm);
    if (status == RDZV_OK || rdzv_comm_has_failed(comm))
        return status;

    /* The network is not to be had, as with two ranks on one GPU. Copies are slower, but right. */
    *copy = has_memcpy_path && wanted == RDZV_TRANSPORT_AUTO && !comm->no_memcpy[0] &&
            !summary->any_capturing;
    return *copy ? RDZV_OK : status;
}

static enum rdzv_status run_routes(struct rdzv_comm *comm, const struct rdzv_coll *call,
                                   const struct rdzv_call_summary *summary, bool copy)
{
    const struct rdzv_stream_ops *streams = comm->backend->streams;
    enum rdzv_status status = RDZV_OK;

    if (streams)
        streams->begin(comm, call);

    /* The network goes first, so that it does not wait for the copies. */
    if (!copy || rdzv_comm_spans_nodes(comm))
        status = comm->network->run(comm, call, copy);
    if (status == RDZV_OK && copy)
        status = rdzv_schedule_run(comm, call, summary);
    comm->last_transport = copy ? RDZV_TRANSPORT_MEMCPY : comm->network->transport;
    if (!streams)
        return status;

    streams->end(comm, call);
    return rdzv_comm_health(comm);
}

static enum rdzv_status run_phase(struct rdzv_comm *comm, const struct rdzv_coll *call,
                                  enum rdzv_status status)
{
    struct rdzv_call_summary summary;
    bool copy;

    status = rdzv_schedule_propose(comm, call, status, &summary);
    if (status == RDZV_OK)
        status = choose(comm, call, &summary, &copy);
    return status == RDZV_OK ? run_routes(comm, call, &summary, copy) : status;
}

/** Each rank reduces one share and then gathers the rest, so the work does not grow with them. */
static enum rdzv_status all_reduce_in_shares(struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    struct rdzv_coll phase = *call;

    phase.share = roundup(howmany(call->limit, (size_t)comm->size), RDZV_ALIGN);
    struct rdzv_part own = rdzv_coll_share(&phase, comm->rank);

    phase.pattern = &rdzv_patterns[RDZV_COLL_REDUCE_SCATTER];
    phase.recv = call->recv + own.offset;
    enum rdzv_status status = run_phase(comm, &phase, RDZV_OK);
    if (status != RDZV_OK)
        return status;

    phase.pattern = &rdzv_patterns[RDZV_COLL_ALL_GATHER];
    phase.send = phase.recv;
    phase.recv = call->recv;
    phase.window = rdzv_window_holding(&comm->windows, phase.send, own.size);
    return run_phase(comm, &phase, RDZV_OK);
}

enum rdzv_status rdzv_coll_run(struct rdzv_comm *comm, struct rdzv_coll *call,
                               enum rdzv_status status)
{
    call->signature.transport = (uint8_t)comm->options.transport;
    if (comm->host_net) {
        status = rdzv_agree_everywhere(comm, &call->signature, call, status);
        if (status != RDZV_OK)
            return status;
        comm->last_transport = comm->network->transport;
        return comm->network->run(comm, call, false);
    }
    if (status == RDZV_OK && call->signature.op == RDZV_COLL_ALL_REDUCE && comm->backend->reduce &&
        comm->size > 2 && call->limit > WHOLE_REDUCTION_MAX)
        return all_reduce_in_shares(comm, call);
    return run_phase(comm, call, status);
}
