/* SPDX-License-Identifier: MIT */
/* The commands with which ranks report their calls, and with which a diagnosis collects those. */
#include <jansson.h>

#include "common/error.h"
#include "daemon/commands/command.h"
#include "daemon/core/group.h"
#include "daemon/core/job.h"
#include "daemon/core/waiter.h"
#include "daemon/report/rank_pages.h"

enum rdzv_status run_report(struct call *call)
{
    if (call->job)
        reports_accept(call->client, call->request->items, call->request->flags & RDZV_FLAG_STACKS);
    return RDZV_OK;
}

/* Raises each figure to the age of the oldest wait of its kind. */
static void measure_waits(const struct job *job, uint64_t *call_ms, uint64_t *store_ms)
{
    const struct waiter *waiter;

    TAILQ_FOREACH (waiter, &job->waiters, in_job) {
        uint64_t waited_ms = job->core->now_ms - waiter->since_ms;

        if (!waiter_is_live(waiter))
            continue;
        if (waiter->client->has_torch_waits)
            *store_ms = MAX(*store_ms, waited_ms);
        else if (!waiter_is_for_keys(waiter) &&
                 !rdzv_is_launchers_group(blob_bytes(waiter->member->group->name)))
            *call_ms = MAX(*call_ms, waited_ms);
    }
}

enum rdzv_status run_job_probe(struct call *call)
{
    struct job *job = call->named_job;
    uint16_t flags = call->request->flags;
    uint64_t call_ms = reports_longest_family_call_ms(job), store_ms = 0;
    const struct job *each;

    if (flags)
        reports_probe(job, flags & RDZV_FLAG_STACKS ? RDZV_PROBE_STACKS : RDZV_PROBE_REPORT);
    JOB_AND_CHILDREN_FOREACH (each, job)
        measure_waits(each, &call_ms, &store_ms);
    return call_answer_json(call, json_pack("{sI sI sI}", "call_ms", (json_int_t)call_ms,
                                            "store_ms", (json_int_t)store_ms, "unanswered_probes",
                                            (json_int_t)reports_count_unanswered(job)));
}

enum rdzv_status run_job_reports(struct call *call)
{
    uint64_t cursor = (uint64_t)call->request->number;
    struct rdzv_buffer page = {0};

    rdzv_buffer_append(&page, &cursor, sizeof(cursor));
    report_rank_page(&page, call->named_job, call->request->flags & RDZV_FLAG_STACKS, &cursor);
    if (!page.failed) {
        rdzv_store_u64(page.data, cursor);
        call->reply.body = blob_copy(call->client->account, rdzv_mem(page.data, page.size));
    }
    rdzv_buffer_free(&page);
    return call->reply.body ? RDZV_OK : rdzv_fail_nomem("an answer in the daemon");
}
