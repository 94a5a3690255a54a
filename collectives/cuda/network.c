/* SPDX-License-Identifier: MIT */
/*
 * Creates, uses and destroys a communicator's NCCL communicator. That is a non-blocking one, so no
 * thread stays inside NCCL after a failure, and an abort that holds the lock races with no call.
 */
#include "collectives/cuda/network.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "collectives/core/backend.h"
#include "collectives/core/futex.h"
#include "collectives/cuda/reclaim.h"
#include "collectives/cuda/state.h"
#include "collectives/gpu/task.h"
#include "collectives/nccl/init.h"
#include "collectives/nccl/operations.h"
#include "common/clock.h"

enum {
    ABORT_GRACE_MS = 5000, /* How long closing waits for ncclCommAbort(). */
    GRAPH_GRACE_MS = 5000, /* How long it waits for NCCL to end, if graphs may still exist. */

    /* ncclCommAbort() stops NCCL's kernels at once, but returns only after the streams run them. */
    ABORT_ONSET_MS = 20,
};

/** The task that destroys or aborts the NCCL communicator. */
struct teardown {
    struct rdzv_task task;
    ncclComm_t nccl;
    atomic_bool abort;           /* Otherwise finalize and destroy. */
    _Atomic uint64_t aborted_ms; /* When ncclCommAbort() was called, or 0. */
};

struct network {
    const struct rdzv_gpu *gpu;
    bool connected;
    bool captured; /* A graph has captured an NCCL call, and may still exist. */

    pthread_mutex_t lock;      /* Held around every NCCL call, and for these fields: */
    ncclComm_t nccl;           /* NULL before the first use, and once teardown has begun. */
    struct teardown *teardown; /* Allocated in advance, so that teardown needs no memory. */
    bool in_teardown;
    bool abandoned; /* The communicator is leaked, so nobody joins the teardown thread. */

    enum rdzv_status refusal; /* The cached failure of the preflight check. */
    char reason[RDZV_ERRMSG_MAX / 2];
};

enum rdzv_status rdzv_nccl_network_open(struct rdzv_comm *comm, const struct rdzv_gpu *gpu)
{
    struct network *network = malloc(sizeof(*network));
    struct teardown *teardown = calloc(1, sizeof(*teardown));

    if (!network || !teardown) {
        free(network);
        free(teardown);
        return rdzv_fail_nomem("a communicator");
    }
    *network =
        (struct network){.gpu = gpu, .lock = PTHREAD_MUTEX_INITIALIZER, .teardown = teardown};
    comm->network_state = network;
    return RDZV_OK;
}

static enum rdzv_status create(struct rdzv_comm *comm, struct network *network)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    struct rdzv_nccl_args args = {network->gpu, &config, RDZV_NCCL_RANKS_PER_ID,
                                  rdzv_comm_deadline(comm)};
    ncclComm_t nccl;
    bool unanimous;
    enum rdzv_status status = rdzv_nccl_preflight(comm->group, &args, RDZV_OK, &unanimous);

    if (status != RDZV_OK && unanimous) {
        snprintf(network->reason, sizeof(network->reason), "%s", rdzv_errmsg());
        return network->refusal = status;
    }
    config.blocking = 0;
    if (status == RDZV_OK)
        status = rdzv_nccl_init(comm->group, &args, &nccl);
    if (status != RDZV_OK)
        return rdzv_comm_fail(comm, rdzv_spread_failure(comm->group, status));

    pthread_mutex_lock(&network->lock);
    network->nccl = nccl;
    pthread_mutex_unlock(&network->lock);
    network->connected = true;
    return RDZV_OK;
}

static enum rdzv_status connect_ranks(struct rdzv_comm *comm)
{
    struct network *network = comm->network_state;

    if (network->refusal != RDZV_OK)
        return rdzv_fail(network->refusal, "%s", network->reason);
    if (network->connected)
        return RDZV_OK;

    /* Init allocates and synchronises, which invalidates a capture. All local ranks check alike. */
    for (int local = 0; local < comm->local_size; local++) {
        if (rdzv_desc_of(comm, local)->capturing)
            return rdzv_fail(RDZV_ERR_UNSUPPORTED,
                             "NCCL cannot start while rank %d captures a graph: first make one "
                             "call with the nccl transport",
                             comm->locals[local].rank);
    }
    return create(comm, network);
}

enum rdzv_status rdzv_nccl_network_check(struct rdzv_comm *comm, bool may_block)
{
    struct network *network = comm->network_state;

    if (may_block)
        pthread_mutex_lock(&network->lock);
    else if (pthread_mutex_trylock(&network->lock) != 0)
        return RDZV_OK;

    ncclResult_t state = network->nccl ? rdzv_nccl_state(network->nccl) : ncclSuccess;
    pthread_mutex_unlock(&network->lock);
    return rdzv_nccl_check(state, "NCCL");
}

/** The caller holds the lock, since only the thread that made an NCCL call may poll for its end. */
static enum rdzv_status launch(struct rdzv_comm *comm, ncclComm_t nccl,
                               const struct rdzv_coll *call, bool remote_only)
{
    ncclResult_t result = rdzv_nccl_enqueue(comm, nccl, call, remote_only);

    if (result == ncclSuccess)
        result = rdzv_nccl_state(nccl);

    /* While NCCL is in progress its work is not on the stream, and later work would overtake it. */
    for (unsigned turn = 0; result == ncclInProgress; result = rdzv_nccl_state(nccl)) {
        enum rdzv_status status = rdzv_should_stop(comm);

        if (status != RDZV_OK)
            return rdzv_comm_fail(comm, status);
        rdzv_back_off(&turn);
    }
    return rdzv_nccl_check(result, "NCCL");
}

static enum rdzv_status run(struct rdzv_comm *comm, const struct rdzv_coll *call, bool remote_only)
{
    struct network *network = comm->network_state;
    struct rdzv_coll placed = *call;
    enum rdzv_status status = RDZV_OK;

    /*
     * Use the side stream, so that the parts for other nodes overlap with the local copies. It also
     * replaces the per-thread stream, which would be another stream on NCCL's launch thread.
     */
    if (remote_only || call->stream == CU_STREAM_PER_THREAD)
        status = rdzv_cuda_fork(comm, &placed.stream);

    pthread_mutex_lock(&network->lock);
    if (status == RDZV_OK && !rdzv_comm_has_failed(comm))
        status = launch(comm, network->nccl, &placed, remote_only);
    pthread_mutex_unlock(&network->lock);

    network->captured |= call->capturing;
    return status == RDZV_OK ? rdzv_comm_health(comm) : rdzv_cuda_fail(comm, status);
}

const struct rdzv_net_ops rdzv_nccl_network = {
    .transport = RDZV_TRANSPORT_NCCL,
    .connect = connect_ranks,
    .run = run,
};

static void run_teardown(struct rdzv_task *task)
{
    struct teardown *teardown = container_of(task, struct teardown, task);
    ncclResult_t state = ncclInProgress;

    if (!atomic_load(&teardown->abort))
        state = rdzv_nccl.ncclCommFinalize(teardown->nccl);
    if (state == ncclSuccess)
        state = ncclInProgress;
    for (unsigned turn = 0; state == ncclInProgress && !atomic_load(&teardown->abort);
         rdzv_back_off(&turn))
        state = rdzv_nccl_state(teardown->nccl);

    if (state == ncclSuccess) {
        rdzv_nccl.ncclCommDestroy(teardown->nccl);
        return;
    }
    atomic_store(&teardown->aborted_ms, rdzv_now_ms());
    rdzv_nccl.ncclCommAbort(teardown->nccl);
}

/** The caller holds the lock, or is the only thread left. */
static void start_teardown(struct network *network, bool abort)
{
    struct teardown *teardown = network->teardown;

    if (!network->nccl)
        return;
    teardown->task = (struct rdzv_task){.run = run_teardown, .gpu = *network->gpu};
    teardown->nccl = network->nccl;
    atomic_store(&teardown->abort, abort);
    network->in_teardown = rdzv_task_start(&teardown->task) == RDZV_OK;
    if (network->in_teardown)
        network->nccl = NULL;
    if (network->in_teardown && network->abandoned)
        pthread_detach(teardown->task.thread);
}

void rdzv_nccl_network_abandon(struct rdzv_comm *comm)
{
    struct network *network = comm->network_state;

    if (!network)
        return;
    pthread_mutex_lock(&network->lock);
    network->abandoned = true;
    if (network->in_teardown)
        pthread_detach(network->teardown->task.thread);
    pthread_mutex_unlock(&network->lock);
}

bool rdzv_nccl_network_abort(struct rdzv_comm *comm)
{
    struct network *network = comm->network_state;

    if (pthread_mutex_trylock(&network->lock) != 0)
        return false;
    start_teardown(network, true);

    uint64_t aborted_ms = atomic_load(&network->teardown->aborted_ms);
    bool stopped = network->in_teardown
                       ? aborted_ms != 0 && rdzv_now_ms() >= aborted_ms + ABORT_ONSET_MS
                       : !network->nccl;
    pthread_mutex_unlock(&network->lock);
    return stopped;
}

/** Whether a peer died during teardown. The daemon does not report a rank that has left. */
static bool sees_late_death(struct rdzv_comm *comm)
{
    for (int local = 0; local < comm->local_size; local++) {
        struct rdzv_rank_slot *slot = comm->locals[local].slot;
        int error = local == comm->local_rank ? EBUSY : pthread_mutex_trylock(&slot->teardown_lock);

        if (error == EOWNERDEAD) {
            atomic_store(&slot->died_in_teardown, true);
            pthread_mutex_consistent(&slot->teardown_lock);
        }
        if (error == 0 || error == EOWNERDEAD)
            pthread_mutex_unlock(&slot->teardown_lock);
        if (atomic_load(&slot->died_in_teardown))
            return true;
    }
    return false;
}

/** Wait for the teardown task, and switch it to an abort if it is slow. True if it ended. */
static bool await_teardown(struct rdzv_comm *comm, struct network *network)
{
    struct teardown *teardown = network->teardown;
    uint64_t now = rdzv_client_now(comm->client), deadline = MAX(rdzv_comm_deadline(comm), now);

    /* The abort has to fit into the deadline too. */
    uint64_t until = deadline - MIN((deadline - now) / 2, ABORT_GRACE_MS);

    /* NCCL waits for its graphs to be destroyed, which the program cannot do during this call. */
    if (network->captured)
        until = MIN(until, now + GRAPH_GRACE_MS);
    for (unsigned turn = 0; !rdzv_task_is_done(&teardown->task) && !atomic_load(&teardown->abort) &&
                            !rdzv_comm_has_failed(comm) && !sees_late_death(comm) && now < until &&
                            !rdzv_thread_is_interrupted();
         now = rdzv_client_now(comm->client))
        rdzv_back_off(&turn);
    atomic_store(&teardown->abort, true);
    until = rdzv_cuda_limit(comm, now);
    return rdzv_task_detach(&teardown->task, true, comm->client, MIN(until, now + ABORT_GRACE_MS));
}

enum rdzv_status rdzv_nccl_network_close(struct rdzv_comm *comm, bool together)
{
    struct network *network = comm->network_state;

    if (!network)
        return RDZV_OK;
    start_teardown(network, !together || rdzv_comm_has_failed(comm));

    bool ended = network->in_teardown ? await_teardown(comm, network) : !network->nccl;
    const char *advice =
        network->captured ? ": first destroy the graphs that captured its calls" : "";

    if (!network->in_teardown)
        free(network->teardown);
    pthread_mutex_destroy(&network->lock);
    free(network);
    comm->network_state = NULL;
    return ended ? RDZV_OK : rdzv_fail(RDZV_ERR_GPU, "NCCL has not let go of it%s", advice);
}
