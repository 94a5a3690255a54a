/* SPDX-License-Identifier: MIT */
/* Exchanges NCCL's IDs, and runs its init under a deadline. */
#include <stdlib.h>

#include "collectives/failure.h"
#include "collectives/nccl/bootstrap.h"
#include "collectives/nccl/errand.h"
#include "collectives/wait.h"
#include "common/clock.h"

enum {
    DEFAULT_RANKS_PER_ID = 128, /* One ID's listener serves its ranks one by one. */
    CONFIG_SIZE_MAX = 1024,     /* Far beyond any NCCL's. */
    ABORT_GRACE_MS = 250,
    END_GRACE_MS = 5000,
};

/** It may outlive the call, so it borrows nothing. */
struct init {
    struct rdzv_errand errand;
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

static void run_init(struct rdzv_errand *errand)
{
    struct init *init = container_of(errand, struct init, errand);

    if (init->id_count > 1)
        init->result = rdzv_nccl.init_scalable(&init->comm, init->size, init->rank, init->id_count,
                                               init->ids, &init->config);
    else
        init->result = rdzv_nccl.ncclCommInitRankConfig(&init->comm, init->size, init->ids[0],
                                                        init->rank, &init->config);

    /* A non-blocking init may return ncclSuccess too before it has finished. */
    if (init->result == ncclSuccess)
        init->result = ncclInProgress;
    for (unsigned turn = 0; init->result == ncclInProgress && !rdzv_errand_is_abandoned(errand);
         rdzv_back_off(&turn))
        init->result = rdzv_nccl_state(init->comm);
}

static void undo_init(struct rdzv_errand *errand)
{
    struct init *init = container_of(errand, struct init, errand);

    if (init->comm)
        rdzv_nccl.ncclCommAbort(init->comm);
}

/**
 * Replace a name with a copy that lasts as long as the process. The caller's may be gone before an
 * abandoned init reads it, and NCCL keeps the pointer to a communicator's name, not the text.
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

/** What an older config lacks stays zero here, and NCCL goes by the size that it states. */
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

/** An ID is the address of a listener in its maker, so the makers are spread over the group. */
static enum rdzv_status exchange_ids(struct rdzv_group *group, size_t ranks_per_id,
                                     uint64_t deadline_ms, struct rdzv_value **ids)
{
    size_t rank = (size_t)rdzv_group_rank(group);
    bool makes_one = rank == 0 || (rdzv_nccl.init_scalable && rank % ranks_per_id == 0);
    ncclUniqueId id = {0};

    if (makes_one && rdzv_nccl_check(rdzv_nccl.ncclGetUniqueId(&id), "ncclGetUniqueId") != RDZV_OK)
        return RDZV_ERR_GPU;
    return rdzv_group_all_gatherv(group, rdzv_mem(&id, makes_one ? sizeof(id) : 0),
                                  rdzv_timeout_until(deadline_ms), ids);
}

static enum rdzv_status prepare(struct rdzv_group *group, const struct rdzv_nccl_plan *plan,
                                const struct rdzv_value *ids, struct init **out)
{
    int size = rdzv_group_size(group);
    size_t id_count = 0;

    for (int rank = 0; rank < size; rank++)
        id_count += ids[rank].size == sizeof(ncclUniqueId);

    struct init *init = calloc(1, sizeof(*init) + id_count * sizeof(ncclUniqueId));
    if (!init)
        return rdzv_fail_nomem("NCCL's IDs");
    init->errand = (struct rdzv_errand){.run = run_init, .undo = undo_init, .gpu = *plan->gpu};
    init->rank = rdzv_group_rank(group);
    init->size = size;
    for (int rank = 0; rank < size; rank++) {
        if (ids[rank].size == sizeof(ncclUniqueId))
            memcpy(&init->ids[init->id_count++], ids[rank].data, sizeof(ncclUniqueId));
    }

    enum rdzv_status status = copy_config(init, plan->config);
    if (status == RDZV_OK)
        status = rdzv_errand_start(&init->errand);
    if (status == RDZV_OK)
        *out = init;
    else
        free(init);
    return status;
}

static enum rdzv_status await_init(struct rdzv_group *group, const struct init *init,
                                   uint64_t deadline_ms)
{
    for (unsigned turn = 0; !rdzv_errand_is_done(&init->errand); rdzv_back_off(&turn)) {
        enum rdzv_status status = rdzv_group_status(group);

        if (status != RDZV_OK)
            return status;
        if (rdzv_client_is_cancelled(rdzv_group_client(group)))
            return rdzv_fail(RDZV_ERR_CANCELLED, "cancelled");
        if (rdzv_now_ms() >= deadline_ms)
            return rdzv_fail(RDZV_ERR_TIMEOUT,
                             "every rank has the ID, but NCCL's init timed out: check "
                             "NCCL_SOCKET_IFNAME, and run with NCCL_DEBUG=INFO");
    }
    if (rdzv_nccl_check(init->result, "NCCL's init") != RDZV_OK)
        return rdzv_prefer_loss(group, RDZV_ERR_GPU);

    /* So that either all ranks have a communicator, or none. */
    return rdzv_group_barrier(group, rdzv_timeout_until(deadline_ms));
}

enum rdzv_status rdzv_nccl_init(struct rdzv_group *group, const struct rdzv_nccl_plan *plan,
                                ncclComm_t *out)
{
    size_t ranks_per_id = plan->ranks_per_id > 0 ? plan->ranks_per_id : DEFAULT_RANKS_PER_ID;
    struct rdzv_value *ids = NULL;
    struct init *init = NULL;
    enum rdzv_status status = exchange_ids(group, ranks_per_id, plan->deadline_ms, &ids);

    if (status == RDZV_OK)
        status = prepare(group, plan, ids, &init);
    rdzv_values_free(ids);
    if (status != RDZV_OK)
        return rdzv_spread_failure(group, status);

    status = await_init(group, init, plan->deadline_ms);
    if (status == RDZV_OK)
        *out = init->comm;
    else
        rdzv_spread_failure(group, status);
    rdzv_errand_dismiss(&init->errand, status == RDZV_OK,
                        status == RDZV_OK ? END_GRACE_MS : ABORT_GRACE_MS);
    return status;
}
