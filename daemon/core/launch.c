/* SPDX-License-Identifier: MIT */
/* Keeps and logs launchers' records and reports. */
#include "daemon/core/launch.h"

#include <inttypes.h>

#include "daemon/core/job.h"

enum {
    /* A line of the log holds this much of a user's text, beside the daemon's own words. */
    TEXT_PER_LINE = 900
};

struct launch *launch_new(struct client *client)
{
    struct launch *launch = account_alloc(client->account, sizeof(*launch));

    if (!launch)
        return NULL;
    *launch = (struct launch){.client = client, .since_ms = client->core->now_ms};
    client->launch = launch;
    TAILQ_INSERT_TAIL(&client->job->launches, launch, in_job);
    client->core->launch_count++;
    return launch;
}

void launch_free(struct launch *launch)
{
    if (!launch)
        return;

    struct client *client = launch->client;
    client->launch = NULL;
    TAILQ_REMOVE(&client->job->launches, launch, in_job);
    client->core->launch_count--;
    blob_unref(launch->pids);
    blob_unref(launch->command);
    account_free(launch);
}

/* One node speaks for a launch of thousands. A record without ranks is of a pause. */
void launch_log_start(const struct launch *launch)
{
    const struct client *client = launch->client;
    char command[TEXT_PER_LINE];

    if (!client->core->settings->omits_job_failures && blob_bytes(launch->pids).size > 0)
        log_line(client->core->logger, launch->node == 0 ? RDZV_LOG_INFO : RDZV_LOG_DEBUG,
                 "job %s: the launcher of node %u (%s, pid %u) runs attempt %u: %s",
                 client->job->name, launch->node, blob_text(client->host), client->pid,
                 launch->attempt,
                 rdzv_escape(command, sizeof(command), blob_bytes(launch->command)));
}

const char *launch_loss_cause(const struct launch *launch)
{
    return launch->client->closed_by_peer ? "its connection closed, and it did not come back"
                                          : "it fell silent (host down, or process stopped)";
}

void launch_log_loss(const struct launch *launch)
{
    const struct client *client = launch->client;

    client->core->counters.launchers_lost++;
    if (job_may_warn(client->job))
        log_line(client->core->logger, RDZV_LOG_WARNING,
                 "job %s: lost the launcher of node %u (%s, pid %u): %s", client->job->name,
                 launch->node, blob_text(client->host), client->pid, launch_loss_cause(launch));
}

const char *launch_outcome_name(enum launch_outcome outcome)
{
    static const char *const names[LAUNCH_OUTCOME_COUNT] = {
        [LAUNCH_SUCCEEDED] = "succeeded", [LAUNCH_FAILED] = "failed",
        [LAUNCH_STOPPED] = "stopped",     [LAUNCH_RESTARTED] = "restarted",
        [LAUNCH_RESIZED] = "resized",     [LAUNCH_UNHEALTHY] = "unhealthy",
    };

    return names[outcome];
}

/* A health check's output may take several lines, and the log is the only place where it lasts. */
static void log_report(struct job *job, const struct launch_report *report)
{
    const struct logger *logger = job->core->logger;
    bool is_fault = report->outcome == LAUNCH_FAILED || report->outcome == LAUNCH_RESTARTED ||
                    report->outcome == LAUNCH_UNHEALTHY;
    enum rdzv_log_level level = is_fault ? RDZV_LOG_WARNING : RDZV_LOG_INFO;
    char text[RDZV_ESCAPED_SIZE(RDZV_OUTCOME_MESSAGE_MAX)];

    if (is_fault ? !job_may_warn(job) : job->core->settings->omits_job_failures)
        return;

    size_t length = strlen(rdzv_escape_message(text, sizeof(text), blob_bytes(report->message)));
    log_line(logger, level, "job %s: launch %s (%s, pid %u), exit status %" PRId64 "%s%.*s",
             job->name, launch_outcome_name(report->outcome), blob_text(report->host), report->pid,
             report->exit_status, length ? ": " : "", TEXT_PER_LINE, text);
    for (size_t done = TEXT_PER_LINE; done < length; done += TEXT_PER_LINE)
        log_line(logger, level, "job %s: continued: %.*s", job->name, TEXT_PER_LINE, text + done);
}

void launch_report_keep(struct job *job, struct launch_report *report)
{
    struct job *head = job_head(job);

    job->core->counters.launches[report->outcome]++;
    log_report(job, report);
    launch_report_free(head->last_outcome);
    head->last_outcome = report;
}

void launch_report_free(struct launch_report *report)
{
    if (!report)
        return;
    blob_unref(report->job);
    blob_unref(report->host);
    blob_unref(report->message);
    account_free(report);
}
