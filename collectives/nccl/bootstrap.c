/* SPDX-License-Identifier: MIT */
/* The public calls for programs that use NCCL themselves. */
#include <assert.h>
#include <stdio.h>

#include "collectives/core/failure.h"
#include "collectives/nccl/init.h"
#include "common/clock.h"
#include "common/options.h"

static_assert(sizeof(ncclUniqueId) == RDZV_NCCL_ID_SIZE, "the header promises this size");

/** Rank 0's ID, or its error, so that the other ranks do not wait for an ID that never comes. */
struct announcement {
    int32_t status;
    ncclUniqueId id;
    char message[380];
};

enum rdzv_status rdzv_nccl_unique_id(struct rdzv_group *group, int64_t timeout_ms, void *id)
{
    struct announcement announcement = {0};

    if (!group || !id)
        return rdzv_fail(RDZV_ERR_INVALID, "share an NCCL ID: %s is NULL",
                         group ? "id" : "the group");
    if (rdzv_group_rank(group) == 0 && (announcement.status = rdzv_nccl_load()) == RDZV_OK)
        announcement.status =
            rdzv_nccl_check(rdzv_nccl.ncclGetUniqueId(&announcement.id), "ncclGetUniqueId");
    if (announcement.status != RDZV_OK)
        snprintf(announcement.message, sizeof(announcement.message), "%s", rdzv_errmsg());

    enum rdzv_status status =
        rdzv_group_broadcast(group, &announcement, sizeof(announcement), 0, timeout_ms);
    if (status != RDZV_OK)
        return rdzv_fail_reworded(status, "share an NCCL ID: %s", rdzv_errmsg());
    if (announcement.status != RDZV_OK)
        return rdzv_fail(announcement.status, "share an NCCL ID: rank 0: %.*s",
                         (int)sizeof(announcement.message), announcement.message);
    memcpy(id, &announcement.id, sizeof(announcement.id));
    return RDZV_OK;
}

static enum rdzv_status read_options(struct rdzv_nccl_options *copy,
                                     const struct rdzv_nccl_options *options)
{
    enum rdzv_status status = rdzv_copy_options(copy, sizeof(*copy), options, "rdzv_nccl_options");

    return status == RDZV_OK ? rdzv_check_timeout(copy->timeout_ms) : status;
}

static enum rdzv_status init_in(struct rdzv_group *private, const struct rdzv_nccl_options *options,
                                uint64_t deadline_ms, struct ncclComm **out)
{
    ncclConfig_t blocking = NCCL_CONFIG_INITIALIZER;
    struct rdzv_nccl_options copy;
    struct rdzv_gpu gpu = {0};
    struct rdzv_nccl_args args = {&gpu, &blocking, RDZV_NCCL_RANKS_PER_ID, deadline_ms};
    bool unanimous;
    enum rdzv_status status = read_options(&copy, options);

    blocking.blocking = 1;
    if (status == RDZV_OK && copy.config)
        args.config = copy.config;
    if (status == RDZV_OK && copy.ranks_per_id > 0)
        args.ranks_per_id = copy.ranks_per_id;
    if (status == RDZV_OK)
        status = rdzv_gpu_acquire(&gpu);
    status = rdzv_nccl_preflight(private, &args, status, &unanimous);
    if (status == RDZV_OK)
        status = rdzv_nccl_init(private, &args, out);
    rdzv_gpu_release(&gpu);
    return status;
}

enum rdzv_status rdzv_nccl_comm_init(struct rdzv_group *group,
                                     const struct rdzv_nccl_options *options, struct ncclComm **out)
{
    struct rdzv_nccl_options copy;
    struct rdzv_group *private = NULL;

    if (!group || !out)
        return rdzv_fail(RDZV_ERR_INVALID, "create an NCCL communicator: %s is NULL",
                         group ? "out" : "the group");
    *out = NULL;

    /* A rank with bad options still takes part, so that the others get its error at once. */
    int64_t timeout_ms = read_options(&copy, options) == RDZV_OK ? copy.timeout_ms : 0;
    struct rdzv_client *client = rdzv_group_client(group);
    uint64_t deadline =
        rdzv_after(rdzv_client_now(client), rdzv_client_timeout(client, timeout_ms));

    /* Use a private group, which a failure can abort without harming the caller's. */
    enum rdzv_status status =
        rdzv_group_split_as(group, "nccl", 0, rdzv_group_rank(group), timeout_ms, &private);
    if (status == RDZV_OK)
        status = init_in(private, options, deadline, out);

    if (rdzv_leave_after(private, status) != RDZV_OK)
        return rdzv_fail_reworded(status, "create an NCCL communicator: %s", rdzv_errmsg());
    return RDZV_OK;
}
