/* SPDX-License-Identifier: MIT */
/*
 * Finds what would make NCCL's init fail or hang, so that the error can name the ranks. The reports
 * are gathered to rank 0, which broadcasts its decision, since an all-gather would be O(N²).
 */
#include "collectives/nccl/preflight.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "collectives/core/comm.h"
#include "common/error.h"

/** A GPU as NCCL identifies it. NCCL refuses two ranks with the same identity. */
struct identity {
    CUuuid uuid;
    uint64_t host; /* A digest of NCCL_HOSTID, which makes one machine count as several. */
};

/** What each rank sends to rank 0. */
struct report {
    int32_t status, rank, version;
    int32_t may_share;
    uint64_t ranks_per_id;
    struct identity identity;
    char message[]; /* Only if the status is an error. */
};

struct decision {
    int32_t status;
    char message[1020];
};

static uint64_t digest(const char *text)
{
    uint64_t hash = UINT64_C(14695981039346656037); /* FNV-1a. */

    for (; text && *text; text++)
        hash = (hash ^ (uint8_t)*text) * UINT64_C(1099511628211);
    return hash;
}

static bool sharing_is_enabled(void)
{
    const char *value = getenv("NCCL_MULTI_RANK_GPU_ENABLE");

    return rdzv_nccl.version >= NCCL_VERSION(2, 30, 0) && value && strcmp(value, "1") == 0;
}

static int by_identity(const void *a, const void *b)
{
    const struct report *x = a, *y = b;
    int order = memcmp(&x->identity, &y->identity, sizeof(x->identity));

    return order != 0 ? order : x->rank - y->rank;
}

static enum rdzv_status check_reports(struct report *reports, int count)
{
    for (int rank = 1; rank < count; rank++) {
        if (reports[rank].version != reports[0].version)
            return rdzv_fail(RDZV_ERR_CONFLICT,
                             "rank 0 has NCCL version %d, but rank %d has %d: use one version",
                             reports[0].version, rank, reports[rank].version);
        if (reports[rank].ranks_per_id != reports[0].ranks_per_id)
            return rdzv_fail(RDZV_ERR_CONFLICT,
                             "rank 0 has ranks_per_id %" PRIu64 ", but rank %d has %" PRIu64
                             ": give all the same",
                             reports[0].ranks_per_id, rank, reports[rank].ranks_per_id);
    }
    qsort(reports, (size_t)count, sizeof(*reports), by_identity);
    for (int i = 1; i < count; i++) {
        const struct report *a = &reports[i - 1], *b = &reports[i];

        if (memcmp(&a->identity, &b->identity, sizeof(a->identity)) == 0 &&
            !(a->may_share && b->may_share))
            return rdzv_fail(RDZV_ERR_CONFLICT,
                             "ranks %d and %d are on one GPU, which NCCL does not allow: give each "
                             "its own with cudaSetDevice()",
                             a->rank, b->rank);
    }
    return RDZV_OK;
}

static enum rdzv_status read_reports(const struct rdzv_value *values, struct report *reports,
                                     int count)
{
    for (int rank = 0; rank < count; rank++) {
        if (values[rank].size < sizeof(*reports))
            return rdzv_fail(RDZV_ERR_CONFLICT, "rank %d is in another call", rank);
        memcpy(&reports[rank], values[rank].data, sizeof(*reports));
        if (reports[rank].status != RDZV_OK)
            return rdzv_fail(reports[rank].status, "rank %d: %s", rank,
                             values[rank].data + sizeof(*reports));
    }
    return check_reports(reports, count);
}

static void decide(const struct rdzv_value *values, int count, struct decision *decision)
{
    struct report *reports = calloc((size_t)count, sizeof(*reports));
    enum rdzv_status status =
        reports ? read_reports(values, reports, count) : rdzv_fail_nomem("the ranks' GPUs");

    decision->status = status;
    if (status != RDZV_OK)
        snprintf(decision->message, sizeof(decision->message), "%s", rdzv_errmsg());
    free(reports);
}

/** @return The report's size. */
static size_t write_report(char *out, int rank, const struct rdzv_nccl_args *args,
                           enum rdzv_status status)
{
    struct report report = {.status = status, .rank = rank};
    size_t length = 0;

    if (status == RDZV_OK) {
        report.version = rdzv_nccl.version;
        report.may_share = sharing_is_enabled();
        report.ranks_per_id = args->ranks_per_id;
        report.identity = (struct identity){args->gpu->uuid, digest(getenv("NCCL_HOSTID"))};
    } else {
        length = strnlen(rdzv_errmsg(), RDZV_ERRMSG_MAX);
        memcpy(out + sizeof(report), rdzv_errmsg(), length);
    }
    memcpy(out, &report, sizeof(report));
    return sizeof(report) + length;
}

enum rdzv_status rdzv_nccl_preflight(struct rdzv_group *group, const struct rdzv_nccl_args *args,
                                     enum rdzv_status status, bool *unanimous)
{
    char mine[sizeof(struct report) + RDZV_ERRMSG_MAX];
    struct decision decision = {0};
    struct rdzv_value *values;

    if (status == RDZV_OK)
        status = rdzv_nccl_load();

    size_t size = write_report(mine, rdzv_group_rank(group), args, status);
    status = rdzv_group_gatherv(group, rdzv_mem(mine, size), 0,
                                rdzv_timeout_until(rdzv_group_client(group), args->deadline_ms),
                                &values);
    if (values)
        decide(values, rdzv_group_size(group), &decision);
    rdzv_values_free(values);
    if (status == RDZV_OK)
        status =
            rdzv_group_broadcast(group, &decision, sizeof(decision), 0,
                                 rdzv_timeout_until(rdzv_group_client(group), args->deadline_ms));

    *unanimous = status == RDZV_OK;
    if (status != RDZV_OK || decision.status == RDZV_OK)
        return status;
    return rdzv_fail(decision.status, "%.*s", (int)sizeof(decision.message), decision.message);
}
