/* SPDX-License-Identifier: MIT */
/* The admin commands, which inspect the daemon and manage its jobs. They answer in JSON. */
#include "common/error.h"
#include "daemon/commands/command.h"
#include "daemon/core/access.h"
#include "daemon/core/client.h"
#include "daemon/core/events.h"
#include "daemon/core/job.h"
#include "daemon/core/launch.h"
#include "daemon/core/teardown.h"
#include "daemon/report/job_report.h"

enum {
    JOB_BUCKETS_PER_PAGE = 256
};

enum rdzv_status run_status(struct call *call)
{
    const struct core *core = call->core;

    return call_answer_json(call,
                            json_pack("{ss sI sI sI sI sI}", "version", PACKAGE_VERSION,
                                      "uptime_ms", (json_int_t)(core->now_ms - core->started_ms),
                                      "jobs", (json_int_t)core->jobs.count, "clients",
                                      (json_int_t)core->connected_clients, "memory",
                                      (json_int_t)core->memory->used, "memory_limit",
                                      (json_int_t)core->settings->max_memory));
}

enum rdzv_status run_job_list(struct call *call)
{
    json_t *jobs = json_array();
    uint64_t cursor = (uint64_t)call->request->number;
    int buckets = 0;

    do {
        for (struct table_link *link = table_scan(&call->core->jobs, &cursor); link;
             link = link->next) {
            const struct job *job = container_of(link, struct job, by_name);

            if (access_may_use(&call->client->identity, job))
                report_append(&jobs, report_summary(job));
        }
    } while (cursor != 0 && ++buckets < JOB_BUCKETS_PER_PAGE);
    return call_answer_json(call, json_pack("{so sI}", "jobs", jobs, "cursor", (json_int_t)cursor));
}

enum rdzv_status run_job_env(struct call *call)
{
    return call_answer_json(call, json_pack("{so}", "env", report_environment(call->named_job)));
}

enum rdzv_status run_job_show(struct call *call)
{
    if (call->request->flags & RDZV_FLAG_PROBE)
        reports_probe(call->named_job, RDZV_PROBE_HEARTBEAT);
    return call_answer_json(call, report_job(call->named_job));
}

/* Abort, reset and destroy build their answer before the change, since building it can fail. */
enum rdzv_status run_job_abort(struct call *call)
{
    struct rdzv_bytes reason = call->request->value;
    char escaped[512];
    struct job *job = call->named_job;
    enum rdzv_status status = call_answer_json(call, json_object());

    if (status != RDZV_OK)
        return status;

    struct blob *message =
        blob_printf(job->account, "job %s was aborted from %s (pid %u)%s%s", job->name,
                    blob_text(call->client->host), call->client->pid, reason.size ? ": " : "",
                    rdzv_escape(escaped, sizeof(escaped), reason));
    report_keep_for_abort(job);
    if (!job->aborted)
        event_note_abort(job, blob_text(message));
    job_abort(job, message);
    blob_unref(message);
    return RDZV_OK;
}

/* A rank may reset its own job, which its launcher has only entered to keep its record there. */
static size_t count_connected_launchers(const struct job *job)
{
    const struct launch *launch;
    size_t count = 0;

    TAILQ_FOREACH (launch, &job->launches, in_job)
        count += launch->client->link != NULL;
    return count;
}

enum rdzv_status run_job_reset(struct call *call)
{
    struct job *job = call->named_job;
    size_t connected = job_count_connected(job) - count_connected_launchers(job);
    enum rdzv_status status = call_answer_json(call, json_object());

    if (status != RDZV_OK)
        return status;
    if (connected > 0 && !(call->request->flags & RDZV_FLAG_FORCE))
        return rdzv_fail(RDZV_ERR_CONFLICT,
                         "job %s still has clients (%zu): stop them, or reset it with --force",
                         job->name, connected);
    status = job_reset(job);
    if (status == RDZV_OK)
        event_note_reset(job);
    return status;
}

static void end_job(struct job *job, const char *cause)
{
    event_note_end(job, cause);
    job_free(job, cause);
}

enum rdzv_status run_job_destroy(struct call *call)
{
    struct job *job = call->named_job;
    enum rdzv_status status = call_answer_json(call, json_object());

    if (status != RDZV_OK)
        return status;
    if (job_is_default(job))
        return rdzv_fail(RDZV_ERR_CONFLICT,
                         "the job " DEFAULT_JOB " always exists: reset it instead");
    end_job(job, "it was destroyed");
    return RDZV_OK;
}

enum rdzv_status run_expire_job(struct call *call)
{
    end_job(call->named_job, "it had no client for its ttl");
    return RDZV_OK;
}
