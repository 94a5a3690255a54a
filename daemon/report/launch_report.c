/* SPDX-License-Identifier: MIT */
/* Builds the JSON for a job's launchers, for those that wait to join them, and for its outcome. */
#include "daemon/report/launch_report.h"

#include "daemon/core/elastic.h"
#include "daemon/core/events.h"
#include "daemon/core/job.h"
#include "daemon/core/launch.h"

enum {
    LAUNCHERS_MAX = 64,
    RANKS_PER_LAUNCHER_MAX = 64,
    CANDIDATES_MAX = 64
};

static json_int_t age(const struct job *job, uint64_t since_ms)
{
    return (json_int_t)(job->core->now_ms - since_ms);
}

json_t *report_launch_summary(const struct job *job)
{
    const struct launch *first = NULL, *launch;
    const struct job *each;
    json_int_t count = 0;
    struct family_result result = job->parent ? (struct family_result){0} : events_result_of(job);

    JOB_AND_CHILDREN_FOREACH (each, job) {
        TAILQ_FOREACH (launch, &each->launches, in_job) {
            if (!first || launch->node < first->node)
                first = launch;
            count++;
        }
    }
    /* clang-format off */
    return json_pack("{sI ss? ss? ss? ss?}",
                     "launcher_count", count,
                     "host", first ? blob_text(first->client->host) : NULL,
                     "command", first ? RDZV_ESCAPED(blob_bytes(first->command)) : NULL,
                     "outcome", result.outcome,
                     "failed_host", result.host);
    /* clang-format on */
}

static json_t *report_ranks(const struct launch *launch)
{
    const uint8_t *pids = blob_bytes(launch->pids).data;
    json_t *ranks = json_array();

    for (uint32_t i = 0; i < MIN(launch_rank_count(launch), RANKS_PER_LAUNCHER_MAX); i++)
        report_append(&ranks,
                      json_pack("{sI sI}", "rank", (json_int_t)launch->first_rank + i, "pid",
                                (json_int_t)rdzv_load_u32(pids + i * sizeof(uint32_t))));
    return ranks;
}

static json_t *report_launcher(const struct launch *launch)
{
    const struct client *client = launch->client;
    json_t *ranks = report_ranks(launch);
    size_t omitted = launch_rank_count(launch) - json_array_size(ranks);
    char command[RDZV_ESCAPED_SIZE(RDZV_COMMAND_MAX)];

    /* clang-format off */
    return json_pack("{ss sI ss sI sI sI so sI}",
                     "host", blob_text(client->host),
                     "pid", (json_int_t)client->pid,
                     "command", rdzv_escape(command, sizeof(command), blob_bytes(launch->command)),
                     "node", (json_int_t)launch->node,
                     "attempt_number", (json_int_t)launch->attempt,
                     "age_ms", age(client->job, launch->since_ms),
                     "ranks", ranks,
                     "ranks_omitted", (json_int_t)omitted);
    /* clang-format on */
}

/* Insertion into a short sorted array, which keeps the @p most launchers of the lowest nodes. */
static json_t *report_launchers(const struct job *job, size_t most, json_int_t *omitted)
{
    const struct launch *lowest[LAUNCHERS_MAX + 1], *launch;
    json_t *launchers = json_array();
    size_t count = 0;

    TAILQ_FOREACH (launch, &job->launches, in_job) {
        size_t place = count;

        for (; place > 0 && lowest[place - 1]->node > launch->node; place--)
            lowest[place] = lowest[place - 1];
        lowest[place] = launch;
        if (count < most)
            count++;
        else
            ++*omitted;
    }
    for (size_t i = 0; i < count; i++)
        report_append(&launchers, report_launcher(lowest[i]));
    return launchers;
}

static json_t *report_candidate(const struct group *candidate)
{
    const struct member *member = candidate->members[0];

    /* clang-format off */
    return json_pack("{ss ss ss sI sI sb}",
                     "group", GROUP_NAME(candidate),
                     "attempt", RDZV_ESCAPED(blob_bytes(candidate->attempt)),
                     "host", blob_text(member->host),
                     "pid", (json_int_t)member->pid,
                     "waited_ms", age(candidate->job, candidate->round_since_ms),
                     "spare", group_is_spare(candidate));
    /* clang-format on */
}

static json_t *report_candidates(const struct job *job, size_t most, json_int_t *omitted)
{
    json_t *candidates = json_array();
    const struct group *group;

    TAILQ_FOREACH (group, &job->groups, in_job) {
        if (!group_is_candidate(group))
            continue;
        if (json_array_size(candidates) < most)
            report_append(&candidates, report_candidate(group));
        else
            ++*omitted;
    }
    return candidates;
}

static json_t *report_outcome(const struct job *job)
{
    const struct launch_report *report = job->last_outcome;
    char message[RDZV_ESCAPED_SIZE(RDZV_OUTCOME_MESSAGE_MAX)];

    if (!report)
        return json_null();
    /* clang-format off */
    return json_pack("{ss sI ss ss ss sI sI}",
                     "outcome", launch_outcome_name(report->outcome),
                     "exit_status", (json_int_t)report->exit_status,
                     "message", rdzv_escape_message(message, sizeof(message), blob_bytes(report->message)),
                     "job", blob_text(report->job),
                     "launcher_host", blob_text(report->host),
                     "launcher_pid", (json_int_t)report->pid,
                     "age_ms", age(job, report->at_ms));
    /* clang-format on */
}

json_t *report_launch_detail(const struct job *job, size_t shares)
{
    json_int_t launchers_omitted = 0;
    json_int_t candidates_omitted = 0;
    json_t *launchers = report_launchers(job, MAX(LAUNCHERS_MAX / shares, 1), &launchers_omitted);
    json_t *candidates =
        report_candidates(job, MAX(CANDIDATES_MAX / shares, 1), &candidates_omitted);

    /* clang-format off */
    return json_pack("{so sI so sI so}",
                     "launchers", launchers,
                     "launchers_omitted", launchers_omitted,
                     "candidates", candidates,
                     "candidates_omitted", candidates_omitted,
                     "last_outcome", report_outcome(job));
    /* clang-format on */
}
