/* SPDX-License-Identifier: MIT */
/* The public calls that create, split and free communicators, and their accessors. */
#include <stdio.h>
#include <stdlib.h>

#include "collectives/core/enter.h"
#include "collectives/core/failure.h"
#include "collectives/core/private.h"
#include "collectives/core/process.h"
#include "collectives/gpu/detect.h"
#include "collectives/node/agree.h"
#include "collectives/node/barrier.h"
#include "collectives/node/p2p.h"
#include "collectives/node/setup.h"
#include "collectives/node/staging.h"
#include "collectives/node/window.h"
#include "common/options.h"
#include "common/text.h"
#include "common/units.h"

enum {
    /* Below this, a copy and two flags for each peer are expected to lose to one NCCL kernel. */
    DEFAULT_MEMCPY_THRESHOLD = 1 << 20,
};

static enum rdzv_status check_transport(enum rdzv_memory memory, enum rdzv_transport transport)
{
    if (!rdzv_transport_name(transport))
        return rdzv_fail(RDZV_ERR_INVALID, "unknown transport %d", (int)transport);
    if (transport == RDZV_TRANSPORT_NCCL && memory != RDZV_MEMORY_CUDA)
        return rdzv_fail(RDZV_ERR_INVALID, "the nccl transport needs CUDA memory");
    return RDZV_OK;
}

static enum rdzv_status check_options(const struct rdzv_comm_options *options)
{
    if (!rdzv_memory_name(options->memory))
        return rdzv_fail(RDZV_ERR_INVALID, "unknown kind of memory %d", (int)options->memory);

    enum rdzv_status status = check_transport(options->memory, options->transport);
    return status == RDZV_OK ? rdzv_check_timeout(options->timeout_ms) : status;
}

static enum rdzv_status choose_threshold(struct rdzv_comm_options *options)
{
    const char *text = rdzv_getenv("RDZV_MEMCPY_THRESHOLD");
    uint64_t size = DEFAULT_MEMCPY_THRESHOLD;

    if (options->memory != RDZV_MEMORY_CUDA || options->memcpy_threshold > 0)
        return RDZV_OK;
    if (text && rdzv_parse_size(text, &size) != RDZV_OK)
        return rdzv_fail(RDZV_ERR_INVALID, "RDZV_MEMCPY_THRESHOLD: %s", rdzv_errmsg());

    /* Never 0, or a communicator that is split from this one would read the variable again. */
    options->memcpy_threshold = (size_t)MIN(MAX(size, 1), SIZE_MAX);
    return RDZV_OK;
}

static enum rdzv_status choose_backend(struct rdzv_comm *comm)
{
    if (comm->options.memory == RDZV_MEMORY_CUDA) {
#ifdef HAVE_CUDA
        comm->backend = &rdzv_cuda_backend;
        comm->network = &rdzv_nccl_network;
#endif
        return rdzv_cuda_available();
    }
    comm->backend = &rdzv_host_backend;
    if (!rdzv_comm_spans_nodes(comm))
        return RDZV_OK;
#ifdef HAVE_LIBFABRIC
    comm->network = &rdzv_fabric_network;
    comm->host_net = &rdzv_fabric_host_net;
    return RDZV_OK;
#else
    return rdzv_fail(RDZV_ERR_UNSUPPORTED,
                     "the ranks are on %d nodes, and rdzv was built without libfabric: build it "
                     "with that, or split the group by rdzv_group_node()",
                     rdzv_group_node_count(comm->group));
#endif
}

/** Check that this rank's options and version, which fixes the shared layout, match rank 0's. */
static enum rdzv_status compare_options(struct rdzv_comm *comm)
{
    const struct rdzv_comm_options *options = &comm->options;
    char mine[160] = "", first[sizeof(mine)];

    snprintf(mine, sizeof(mine),
             "rdzv %s with %s memory, transport %s, staging_size %zu and memcpy_threshold %zu",
             PACKAGE_VERSION, rdzv_memory_name(options->memory),
             rdzv_transport_name(options->transport), options->staging_size,
             options->memcpy_threshold);
    memcpy(first, mine, sizeof(first));

    enum rdzv_status status =
        rdzv_group_broadcast(comm->group, first, sizeof(first), 0, rdzv_comm_time_left(comm));
    if (status == RDZV_OK && memcmp(mine, first, sizeof(mine)) != 0)
        return rdzv_fail(RDZV_ERR_CONFLICT, "ranks disagree: rank 0 has %.*s, rank %d has %s",
                         (int)sizeof(first), first, comm->rank, mine);
    return status;
}

/** Make the staging window, which also tests whether the ranks can copy from each other. */
static enum rdzv_status prepare_copies(struct rdzv_comm *comm)
{
    const struct rdzv_backend *backend = comm->backend;
    size_t size = comm->options.staging_size;

    if (size == 0 && comm->oversubscribed)
        size = backend->oversubscribed_staging_size;
    size = MAX(size > 0 ? size : backend->default_staging_size,
               (size_t)comm->local_size * RDZV_STAGING_PER_RANK_MIN);
    enum rdzv_status status = rdzv_window_new(comm, size, &comm->staging);
    if (status != RDZV_OK)
        return status;

    if (backend->enable_copies && rdzv_vote(comm, backend->enable_copies(comm)) != RDZV_OK)
        snprintf(comm->no_memcpy, sizeof(comm->no_memcpy), "%s", rdzv_errmsg());
    if (!comm->staging->shared)
        snprintf(comm->no_memcpy, sizeof(comm->no_memcpy), "%s", comm->staging->reason);
    return rdzv_comm_health(comm);
}

/**
 * Open the back end, make the internal windows, and connect the network if it is needed now. On
 * success, every rank knows that all have succeeded.
 */
static enum rdzv_status open_backend(struct rdzv_comm *comm)
{
    const struct rdzv_backend *backend = comm->backend;
    enum rdzv_status status = rdzv_vote(comm, backend->open(comm));

    if (status == RDZV_OK && backend->bind)
        status = backend->bind(comm);
    if (status != RDZV_OK)
        return status;

    status = prepare_copies(comm);
    if (status == RDZV_OK && comm->options.memory == RDZV_MEMORY_HOST)
        status = rdzv_p2p_open(comm);
    if (status == RDZV_OK && comm->p2p)
        status = rdzv_window_new(comm, sizeof(struct rdzv_inbox), &comm->inboxes);
    if (status == RDZV_OK &&
        (rdzv_comm_spans_nodes(comm) || comm->options.transport == RDZV_TRANSPORT_NCCL))
        status = comm->network->connect(comm);
    if (backend->unbind)
        backend->unbind(comm);
    return status;
}

static enum rdzv_status set_up(struct rdzv_comm *comm)
{
    enum rdzv_status status = rdzv_process_token(&comm->process);

    comm->parts = calloc(4 * (size_t)comm->size, sizeof(*comm->parts));
    comm->inputs = calloc((size_t)comm->size, sizeof(*comm->inputs));
    if (!comm->parts || !comm->inputs)
        return rdzv_fail_nomem("a communicator");
    if (status == RDZV_OK)
        status = check_options(&comm->options);
    if (status == RDZV_OK)
        status = choose_threshold(&comm->options);
    if (status == RDZV_OK)
        status = choose_backend(comm);
    if (status == RDZV_OK)
        status = compare_options(comm);
    if (status == RDZV_OK)
        status = rdzv_node_join(comm);
    if (status != RDZV_OK)
        return status;
    rdzv_group_on_failure(comm->group, rdzv_comm_on_group_failure, comm);
    return open_backend(comm);
}

/** Leave the group, if not yet done. @p status is the result of freeing so far. */
static enum rdzv_status leave_group(struct rdzv_comm *comm, enum rdzv_status status)
{
    struct rdzv_group *group = comm->group;

    if (!group)
        return status;
    rdzv_group_on_failure(group, NULL, NULL);
    comm->group = NULL;

    if (comm->resignation && status == RDZV_OK) {
        rdzv_group_resign(group, comm->resignation);
        return RDZV_OK;
    }

    /* On a healthy communicator, wait for the daemon to hear: other ranks rely on that. */
    if (status == RDZV_OK && comm->control && !rdzv_comm_has_failed(comm))
        return rdzv_group_leave_within(group, rdzv_comm_time_left(comm));
    return rdzv_leave_after(group, status);
}

static enum rdzv_status close_backend(struct rdzv_comm *comm, bool *in_use)
{
    enum rdzv_status left = RDZV_OK;

    rdzv_node_depart(comm);

    /* NCCL's finalize may wait for ranks of other nodes, so tell them first that this one left. */
    if (comm->backend->streams && rdzv_comm_spans_nodes(comm) && !rdzv_comm_has_failed(comm))
        left = leave_group(comm, RDZV_OK);

    char detail[RDZV_ERRMSG_MAX];
    snprintf(detail, sizeof(detail), "%s", rdzv_errmsg());

    enum rdzv_status status = comm->backend->close(comm, in_use);
    return status != RDZV_OK || left == RDZV_OK ? status : rdzv_fail(left, "%s", detail);
}

/** Free the communicator, within the deadline of the current operation. */
static enum rdzv_status destroy(struct rdzv_comm *comm)
{
    bool in_use = false;
    enum rdzv_status status = comm->control ? close_backend(comm, &in_use) : RDZV_OK;

    /* Only the group's callback can release the streams, so the group lives on with the client. */
    if (in_use && rdzv_comm_awaits_announcement(comm))
        return status;
    status = leave_group(comm, status);
    if (!in_use) {
        rdzv_node_leave(comm);
        free(comm->inputs);
        free(comm->parts);
        free(comm);
    }
    return status;
}

/**
 * Fail and destroy a communicator that the caller will never get. The last error is kept.
 * @param comm NULL if only the group exists so far.
 */
static void discard(struct rdzv_group *group, struct rdzv_comm *comm, enum rdzv_status status)
{
    const struct rdzv_failure failure = *rdzv_thread_failure();

    if (comm && comm->control)
        rdzv_comm_record_failure(comm, status, &failure);
    rdzv_spread_failure(group, status);
    if (comm)
        destroy(comm);
    else
        rdzv_group_abandon(group);
    rdzv_set_failure(&failure);
}

/**
 * Make a communicator of @p group, and take ownership of the group whatever the result.
 * @param since_ms When the public call began, since one deadline covers all its steps.
 * @param status   An earlier failure of this rank, which the other ranks have yet to hear of.
 */
static enum rdzv_status create(struct rdzv_group *group, const struct rdzv_comm_options *options,
                               uint64_t since_ms, enum rdzv_status status, struct rdzv_comm **out)
{
    if (status == RDZV_OK && !rdzv_reserve_standard_descriptors())
        status = rdzv_fail_errno("open /dev/null in place of a closed standard stream");

    struct rdzv_comm *comm = status == RDZV_OK ? malloc(sizeof(*comm)) : NULL;
    if (comm) {
        *comm = (struct rdzv_comm){
            .client = rdzv_group_client(group),
            .group = group,
            .options = *options,
            .rank = rdzv_group_rank(group),
            .size = rdzv_group_size(group),
            .local_rank = rdzv_group_local_rank(group),
            .local_size = rdzv_group_local_size(group),
            .segment.fd = -1,
            .lock = PTHREAD_MUTEX_INITIALIZER,
            .failing = ATOMIC_FLAG_INIT,
            .counter = rdzv_group_call_counter(group),
        };
        rdzv_comm_set_operation(comm, "rdzv_comm_new", RDZV_DEFAULT_TIMEOUT);
        rdzv_comm_backdate(comm, since_ms);
        status = set_up(comm);
    } else if (status == RDZV_OK) {
        status = rdzv_fail_nomem("a communicator");
    }
    if (status == RDZV_OK) {
        *out = comm;
        return RDZV_OK;
    }
    discard(group, comm, status);
    return rdzv_fail_reworded(status, "create a communicator: %s", rdzv_errmsg());
}

enum rdzv_status rdzv_comm_new(struct rdzv_group *group, const struct rdzv_comm_options *options,
                               struct rdzv_comm **out)
{
    struct rdzv_comm_options copy;
    struct rdzv_group *private;

    if (!group || !out)
        return rdzv_fail(RDZV_ERR_INVALID, "create a communicator: %s is NULL",
                         group ? "out" : "the group");
    *out = NULL;

    uint64_t since_ms = rdzv_client_now(rdzv_group_client(group));

    /* Even with bad options this rank takes part, so that the others hear of it at once. */
    bool readable = rdzv_copy_options(&copy, sizeof(copy), options, "rdzv_comm_options") == RDZV_OK;
    int64_t timeout_ms = readable && copy.timeout_ms >= RDZV_FOREVER ? copy.timeout_ms : 0;
    enum rdzv_status status =
        rdzv_group_split_as(group, "comm", 0, rdzv_group_rank(group), timeout_ms, &private);
    if (status != RDZV_OK)
        return rdzv_fail_reworded(status, "create a communicator: %s", rdzv_errmsg());

    status = rdzv_copy_options(&copy, sizeof(copy), options, "rdzv_comm_options");
    return create(private, &copy, since_ms, status, out);
}

enum rdzv_status rdzv_comm_split(struct rdzv_comm *comm, int color, int key, struct rdzv_comm **out)
{
    struct rdzv_group *group = NULL;
    enum rdzv_status status = rdzv_comm_enter(comm, rdzv_patterns[RDZV_COLL_SPLIT].name);

    if (out)
        *out = NULL;
    if (status != RDZV_OK)
        return status;

    /* The new communicators inherit the transport, so it is part of the agreement. */
    struct rdzv_signature signature = {.op = RDZV_COLL_SPLIT, .transport = comm->options.transport};
    if (!out)
        status = rdzv_fail(RDZV_ERR_INVALID, "out is NULL");
    else if (color < RDZV_NO_COLOR)
        status = rdzv_fail(RDZV_ERR_INVALID, "the colour is %d: give 0 or more, or RDZV_NO_COLOR",
                           color);
    status = rdzv_agree_everywhere(comm, &signature, NULL, status);
    if (status != RDZV_OK || !out)
        return rdzv_comm_leave(comm, status);

    /* Unlock, so that the progress thread answers other nodes during the wait for the daemon. */
    int64_t time_left = rdzv_comm_time_left(comm);
    rdzv_comm_unlock(comm);
    status = rdzv_group_split_as(comm->group, "comm", color, key, time_left, &group);
    if (status != RDZV_OK)
        status = rdzv_comm_fail(comm, status);
    else if (group)
        status = create(group, &comm->options, comm->waiting_since_ms, RDZV_OK, out);
    rdzv_comm_lock(comm);
    status = rdzv_comm_leave(comm, status);

    /* On CUDA, a late failure of the parent communicator still fails the split. */
    if (status != RDZV_OK && *out) {
        discard((*out)->group, *out, status);
        *out = NULL;
    }
    return status;
}

static void resign(struct rdzv_comm *comm, const char *reason)
{
    if (!rdzv_comm_has_failed(comm)) {
        comm->resignation = reason;
        rdzv_comm_record_own_failure(comm, RDZV_ERR_PEER_LOST, reason);

        /* Our streams are released only when the daemon answers, so we must stay in the group. */
        if (comm->backend->streams && rdzv_comm_spans_nodes(comm))
            rdzv_spread_failure(comm->group, rdzv_comm_failure(comm));
    }
    rdzv_comm_tell(comm, RDZV_OK);
}

enum rdzv_status rdzv_comm_close(struct rdzv_comm *comm, const char *reason, bool *in_use)
{
    *in_use = false;

    /* In a forked child everything here is the parent's, and must be left alone. */
    if (!comm || !rdzv_process_is(comm->process))
        return RDZV_OK;
    if (reason)
        resign(comm, reason);
    rdzv_comm_lock(comm);
    rdzv_comm_set_operation(comm, "rdzv_comm_free", RDZV_DEFAULT_TIMEOUT);
    rdzv_comm_unlock(comm);

    const struct rdzv_stream_ops *streams = comm->backend->streams;
    enum rdzv_status unreported = streams ? streams->finish(comm) : RDZV_OK;
    struct rdzv_failure failure = *rdzv_thread_failure();
    enum rdzv_status status = destroy(comm);

    *in_use = streams && status != RDZV_OK;
    if (unreported == RDZV_OK)
        return status;
    if (status != RDZV_OK) {
        size_t length = strlen(failure.message);

        snprintf(failure.message + length, sizeof(failure.message) - length, "; %s", rdzv_errmsg());
    }
    rdzv_set_failure(&failure);
    return unreported;
}

enum rdzv_status rdzv_comm_free(struct rdzv_comm *comm)
{
    return rdzv_comm_close(comm, NULL, &(bool){false});
}

int rdzv_comm_rank(const struct rdzv_comm *comm)
{
    return comm->rank;
}

int rdzv_comm_size(const struct rdzv_comm *comm)
{
    return comm->size;
}

enum rdzv_memory rdzv_comm_memory(const struct rdzv_comm *comm)
{
    return comm->options.memory;
}

enum rdzv_status rdzv_comm_set_transport(struct rdzv_comm *comm, enum rdzv_transport transport)
{
    enum rdzv_status status = rdzv_comm_check_handle(comm);

    if (status == RDZV_OK)
        status = check_transport(comm->options.memory, transport);
    if (status == RDZV_OK)
        comm->options.transport = transport;
    return status;
}

enum rdzv_transport rdzv_comm_last_transport(const struct rdzv_comm *comm)
{
    return comm->last_transport;
}
