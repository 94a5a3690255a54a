/* SPDX-License-Identifier: MIT */
/* Exchanges NCCL's IDs, and runs its init under a deadline. */
#include "collectives/nccl/init.h"

#include <stdlib.h>

#include "collectives/core/failure.h"
#include "collectives/core/futex.h"
#include "collectives/gpu/task.h"

enum {
    CONFIG_SIZE_MAX = 1024, /* Far beyond any NCCL's. */
    ABORT_GRACE_MS = 250,   /* How long to wait for the task's thread after a failure. */
    END_GRACE_MS = 5000,    /* The same, after success. */
};

/** The task that runs NCCL's init. It may outlive the call, so it holds copies of all inputs. */
struct init {
    struct rdzv_task task;
    int rank, size;
    union {
        ncclConfig_t config;
        char config_bytes[CONFIG_SIZE_MAX];
    };

    ncclComm_t comm;
    ncclResult_t result;

    int id_count;
    ncclUniqueId ids[];
};

static void run_init(struct rdzv_task *task)
{
    struct init *init = container_of(task, struct init, task);

    if (init->id_count > 1)
        init->result = rdzv_nccl.init_scalable(&init->comm, init->size, init->rank, init->id_count,
                                               init->ids, &init->config);
    else
        init->result = rdzv_nccl.ncclCommInitRankConfig(&init->comm, init->size, init->ids[0],
                                                        init->rank, &init->config);

    /* A non-blocking init may return ncclSuccess before it has finished, so poll in any case. */
    if (init->result == ncclSuccess)
        init->result = ncclInProgress;
    for (unsigned turn = 0; init->result == ncclInProgress && !rdzv_task_is_abandoned(task);
         rdzv_back_off(&turn))
        init->result = rdzv_nccl_state(init->comm);
}

static void undo_init(struct rdzv_task *task)
{
    struct init *init = container_of(task, struct init, task);

    if (init->comm)
        rdzv_nccl.ncclCommAbort(init->comm);
}

/**
 * Intern a name for the life of the process. The caller's string may be gone before an abandoned
 * init reads it, and NCCL keeps the pointer to a communicator's name instead of copying the text.
 */
static bool keep_name(const char **name)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct kept {
        struct kept *next;
        char text[];
    } * names;

    if (!*name)
        return true;

    size_t size = strlen(*name) + 1;
    pthread_mutex_lock(&lock);
    struct kept *kept = names;
    while (kept && strcmp(kept->text, *name) != 0)
        kept = kept->next;
    if (!kept && (kept = malloc(sizeof(*kept) + size))) {
        memcpy(kept->text, *name, size);
        kept->next = names;
        names = kept;
    }
    pthread_mutex_unlock(&lock);
    *name = kept ? kept->text : NULL;
    return kept != NULL;
}

/** The fields that an older config lacks stay zero, and NCCL goes by the config's size field. */
static enum rdzv_status copy_config(struct init *init, const ncclConfig_t *config)
{
    if (config->size < offsetof(ncclConfig_t, blocking) || config->size > CONFIG_SIZE_MAX)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "the ncclConfig_t has size %zu: start from NCCL_CONFIG_INITIALIZER",
                         config->size);
    memcpy(init->config_bytes, config, config->size);
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 17, 0)
    if (!keep_name(&init->config.netName))
        return rdzv_fail_nomem("the name of NCCL's network");
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
    if (!keep_name(&init->config.commName))
        return rdzv_fail_nomem("the name of an NCCL communicator");
#endif
    return RDZV_OK;
}

/** Gather the roots' IDs on rank 0. Each root has its own ID in ids[0]. */
static enum rdzv_status gather_ids(struct rdzv_group *group, const struct rdzv_nccl_args *args,
                                   struct init *init, bool is_root)
{
    struct rdzv_bytes mine = rdzv_mem(init->ids, is_root ? sizeof(ncclUniqueId) : 0);
    struct rdzv_value *values;
    enum rdzv_status status = rdzv_group_gatherv(
        group, mine, 0, rdzv_timeout_until(rdzv_group_client(group), args->deadline_ms), &values);

    for (int i = 0; values && status == RDZV_OK && i < init->id_count; i++) {
        size_t root = (size_t)i * args->ranks_per_id;

        if (values[root].size == sizeof(ncclUniqueId))
            memcpy(&init->ids[i], values[root].data, sizeof(ncclUniqueId));
        else
            status = rdzv_fail(RDZV_ERR_CONFLICT, "rank %zu is in another call", root);
    }
    rdzv_values_free(values);
    return status;
}

/** An ID is the address of a listener in its bootstrap root, so the roots are spread evenly. */
static enum rdzv_status exchange_ids(struct rdzv_group *group, const struct rdzv_nccl_args *args,
                                     struct init *init)
{
    bool several = init->id_count > 1;
    bool is_root = several ? (size_t)init->rank % args->ranks_per_id == 0 : init->rank == 0;
    enum rdzv_status status = RDZV_OK;

    if (is_root)
        status = rdzv_nccl_check(rdzv_nccl.ncclGetUniqueId(init->ids), "ncclGetUniqueId");
    if (status == RDZV_OK && several)
        status = gather_ids(group, args, init, is_root);
    if (status != RDZV_OK)
        return status;
    return rdzv_group_broadcast(group, init->ids, (size_t)init->id_count * sizeof(ncclUniqueId), 0,
                                rdzv_timeout_until(rdzv_group_client(group), args->deadline_ms));
}

static enum rdzv_status start_init(struct rdzv_group *group, const struct rdzv_nccl_args *args,
                                   struct init **out)
{
    int size = rdzv_group_size(group);
    size_t id_count = rdzv_nccl.init_scalable ? ((size_t)size - 1) / args->ranks_per_id + 1 : 1;
    struct init *init = calloc(1, sizeof(*init) + id_count * sizeof(ncclUniqueId));

    if (!init)
        return rdzv_fail_nomem("NCCL's IDs");
    init->task = (struct rdzv_task){.run = run_init, .undo = undo_init, .gpu = *args->gpu};
    init->rank = rdzv_group_rank(group);
    init->size = size;
    init->id_count = (int)id_count;

    enum rdzv_status status = copy_config(init, args->config);
    if (status == RDZV_OK)
        status = exchange_ids(group, args, init);
    if (status == RDZV_OK)
        status = rdzv_task_start(&init->task);
    if (status == RDZV_OK)
        *out = init;
    else
        free(init);
    return status;
}

static enum rdzv_status await_init(struct rdzv_group *group, const struct init *init,
                                   uint64_t deadline_ms)
{
    for (unsigned turn = 0; !rdzv_task_is_done(&init->task); rdzv_back_off(&turn)) {
        enum rdzv_status status = rdzv_group_status(group);

        if (status == RDZV_OK)
            status = rdzv_check_cancelled(rdzv_group_client(group));
        if (status != RDZV_OK)
            return status;
        if (rdzv_client_now(rdzv_group_client(group)) >= deadline_ms)
            return rdzv_fail(RDZV_ERR_TIMEOUT,
                             "every rank has the ID, but NCCL's init timed out: check "
                             "NCCL_SOCKET_IFNAME, and run with NCCL_DEBUG=INFO");
    }
    if (rdzv_nccl_check(init->result, "NCCL's init") != RDZV_OK)
        return rdzv_prefer_loss(group, deadline_ms, RDZV_ERR_GPU);

    /* The barrier ensures that all ranks have a communicator, or none. */
    return rdzv_group_barrier(group, rdzv_timeout_until(rdzv_group_client(group), deadline_ms));
}

enum rdzv_status rdzv_nccl_init(struct rdzv_group *group, const struct rdzv_nccl_args *args,
                                ncclComm_t *out)
{
    struct init *init = NULL;
    enum rdzv_status status = start_init(group, args, &init);

    if (status != RDZV_OK)
        return rdzv_spread_failure(group, status);

    status = await_init(group, init, args->deadline_ms);
    if (status == RDZV_OK)
        *out = init->comm;
    else
        rdzv_spread_failure(group, status);

    struct rdzv_client *client = rdzv_group_client(group);
    uint64_t grace_ms = status == RDZV_OK ? END_GRACE_MS : ABORT_GRACE_MS;
    rdzv_task_detach(&init->task, status == RDZV_OK, client,
                     rdzv_grace_until(client, grace_ms, args->deadline_ms));
    return status;
}
