/* SPDX-License-Identifier: MIT */
/* Builds the JSON for a job, its groups, their members, and its waits. */
#include "daemon/report/job_report.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/error.h"
#include "daemon/core/elastic.h"
#include "daemon/core/failure.h"
#include "daemon/core/job.h"
#include "daemon/core/round.h"
#include "daemon/core/waiter.h"
#include "daemon/report/diagnosis.h"
#include "daemon/report/launch_report.h"

/* Lists are capped, since a report is built in one turn of the loop and read by a person. */
enum {
    GROUPS_MAX = 64,
    MEMBERS_MAX = 1024,
    MEMBERS_AT_LEAST = 8,
    WAITS_MAX = 256,
    KEYS_MAX = 16,
    RANKS_MAX = 256,
    DETAILED_CHILDREN_MAX = 8
};

json_t *report_environment(const struct job *job)
{
    struct core_host *host = job->core->host;
    json_t *variables = json_pack("{ss}", "RDZV_JOB", job->name);

    if (variables && host->describe_job(host, job, variables))
        return variables;
    json_decref(variables);
    return NULL;
}

static json_t *duration(uint64_t ms)
{
    return ms == RDZV_NEVER ? json_null() : json_integer((json_int_t)MIN(ms, INT64_MAX));
}

static json_t *age(const struct job *job, uint64_t since_ms)
{
    return duration(job->core->now_ms - since_ms);
}

static json_t *rank_or_null(int rank)
{
    return rank < 0 ? json_null() : json_integer(rank);
}

static const char *text_or_null(const char *text)
{
    return text[0] ? text : NULL;
}

static json_t *report_ranks(const struct rdzv_failure *failure)
{
    json_t *ranks = json_array();

    for (int i = 0; i < failure->range_count; i++) {
        for (int rank = failure->ranges[i].first;
             ranks && rank <= failure->ranges[i].last && json_array_size(ranks) < RANKS_MAX; rank++)
            report_append(&ranks, json_integer(rank));
    }
    return ranks;
}

static json_t *report_failure(enum rdzv_status status, const struct blob *encoded)
{
    struct rdzv_failure failure;

    failure_read(status, encoded, &failure);

    json_t *ranks = report_ranks(&failure);
    /* clang-format off */
    return json_pack("{ss? ss ss? ss? ss? so sI ss? so so}",
                     "status", status == RDZV_OK ? NULL : rdzv_status_name(status),
                     "message", failure.message,
                     "group", text_or_null(failure.group),
                     "attempt", failure.group[0] ? failure.attempt : NULL,
                     "reason", text_or_null(failure.reason),
                     "ranks", ranks,
                     "ranks_omitted", (json_int_t)failure.rank_count - (json_int_t)json_array_size(ranks),
                     "host", text_or_null(failure.host),
                     "pid", failure.pid ? json_integer(failure.pid) : json_null(),
                     "world_rank", rank_or_null(failure.world_rank));
    /* clang-format on */
}

/* Takes over both objects. */
static json_t *merge(json_t *object, json_t *more)
{
    if (json_object_update(object, more) != 0) {
        json_decref(object);
        object = NULL;
    }
    json_decref(more);
    return object;
}

/* RDZV_NEVER if nothing waits. */
static uint64_t oldest_wait_ms(const struct job *job)
{
    uint64_t oldest_ms = reports_longest_family_call_ms(job);
    bool waits = oldest_ms > 0;
    const struct job *each;

    JOB_AND_CHILDREN_FOREACH (each, job) {
        const struct waiter *waiter = waiter_oldest_live(each);

        if (waiter)
            oldest_ms = MAX(oldest_ms, job->core->now_ms - waiter->since_ms);
        waits |= waiter != NULL;
    }
    return waits ? oldest_ms : RDZV_NEVER;
}

static bool has_failed(const struct job *job)
{
    const struct group *newest = job ? TAILQ_LAST(&job->groups, group_list) : NULL;

    while (newest && group_is_candidate(newest))
        newest = TAILQ_PREV(newest, group_list, in_job);
    return newest && group_failure_matters(newest);
}

/* The newest child holds the present attempt. */
static const char *job_state(const struct job *job, bool waits)
{
    if (job->aborted)
        return "aborted";
    if (has_failed(job) || has_failed(TAILQ_FIRST(&job->children)))
        return "failed";
    if (waits)
        return reports_hung_ms(job) > 0 ? "stuck" : "waiting";
    return job_count_connected(job) > 0 ? "active" : "idle";
}

json_t *report_summary(const struct job *job)
{
    uint64_t waited_ms = oldest_wait_ms(job);

    /* clang-format off */
    json_t *summary = json_pack("{ss ss? so so sI so ss so}",
        "name", job->name,
        "parent", job->parent ? job->parent->name : NULL,
        "owner", job->options.has_owner ? json_integer(job->options.owner) : json_null(),
        "age_ms", age(job, job->created_ms),
        "clients", (json_int_t)job_count_connected(job),
        "oldest_wait_ms", duration(waited_ms),
        "state", job_state(job, waited_ms != RDZV_NEVER),
        "torch_port", job->torch_port ? json_integer(job->torch_port) : json_null());
    /* clang-format on */

    return merge(summary, report_launch_summary(job));
}

static const char *member_state(const struct member *member)
{
    if (member->state != MEMBER_PRESENT)
        return member->state == MEMBER_LEFT ? "left" : "lost";
    return member->client->link ? "connected" : "disconnected";
}

static json_t *describe_operation(const struct member *member)
{
    const struct progress *progress = &member->progress;

    if (member->waiter)
        return json_sprintf("in %s", ROUND_NAME(member->group));
    if (!LIST_EMPTY(&member->tied_waiters))
        return json_string("waiting for keys");
    if (member->state != MEMBER_PRESENT)
        return json_string("nothing");
    if (progress->entered == 0)
        return json_string("not in a call");
    return json_sprintf("%s %s #%" PRIu64, progress->finished < progress->entered ? "in" : "after",
                        progress->call, progress->entered);
}

static json_t *report_member(const struct member *member)
{
    const struct group *group = member->group;
    const struct client *client = member->client;

    /* clang-format off */
    return json_pack("{so so ss sI ss so so}",
                     "rank", member_has_rank(member) ? json_integer(member->rank) : json_null(),
                     "world_rank", rank_or_null(member->world_rank),
                     "host", blob_text(member->host),
                     "pid", (json_int_t)member->pid,
                     "state", member_state(member),
                     "last_contact_ms", client ? age(group->job, client->last_heard_ms) : json_null(),
                     "doing", describe_operation(member));
    /* clang-format on */
}

static bool holds_others_up(const struct member *member, const struct progress *stuck)
{
    const struct group *group = member->group;

    if (member->state != MEMBER_PRESENT)
        return member->state == MEMBER_LOST;
    return member_is_unresponsive(member) || (group->arrived > 0 && round_needs(member)) ||
           (stuck && member->progress.entered < stuck->entered);
}

static json_t *report_members(const struct group *group, size_t most)
{
    const struct progress *stuck = find_stuck_call(group);
    json_t *members = json_array();

    group_sort_members(group);
    /* The members that hold others up come first, so that truncation keeps them. */
    for (int suspects = 1; suspects >= 0; suspects--) {
        for (uint32_t i = 0; i < group->member_count && json_array_size(members) < most; i++) {
            const struct member *member = group->members[i];

            if (holds_others_up(member, stuck) == suspects)
                report_append(&members, report_member(member));
        }
    }
    return members;
}

static json_t *report_group(const struct group *group, size_t *member_budget)
{
    json_t *members = report_members(group, MAX(*member_budget, MEMBERS_AT_LEAST));
    size_t shown = json_array_size(members);
    bool failed = group->failure != RDZV_OK;

    *member_budget -= MIN(*member_budget, shown);
    /* clang-format off */
    return json_pack("{ss ss sI sI ss ss? so so sI}",
                     "name", GROUP_NAME(group),
                     "attempt", RDZV_ESCAPED(blob_bytes(group->attempt)),
                     "generation", (json_int_t)group->generation,
                     "size", (json_int_t)group->size,
                     "state", group->forming ? "forming" : failed ? "failed" : "running",
                     "failure", failed ? blob_text(group->failure_message) : NULL,
                     "failure_detail", failed ? report_failure(group->failure, group->failure_message)
                                              : json_null(),
                     "members", members,
                     "members_omitted", (json_int_t)(group->member_count - shown));
    /* clang-format on */
}

static json_t *report_groups(const struct job *job, size_t shares, json_int_t *omitted)
{
    json_t *groups = json_array();
    size_t member_budget = MEMBERS_MAX / shares;
    const struct group *group;

    TAILQ_FOREACH (group, &job->groups, in_job) {
        if (group_is_candidate(group))
            continue;
        if (json_array_size(groups) < MAX(GROUPS_MAX / shares, 1))
            report_append(&groups, report_group(group, &member_budget));
        else
            ++*omitted;
    }
    return groups;
}

static json_t *report_wait(const struct waiter *waiter)
{
    const struct client *client = waiter->client;
    const struct watch_set *set = waiter->watching;
    json_t *keys = json_array();

    for (uint32_t i = 0; i < set->count && json_array_size(keys) < KEYS_MAX; i++) {
        if (set->watches[i].entry)
            report_append(&keys, json_string(RDZV_ESCAPED(entry_name(set->watches[i].entry))));
    }
    /* clang-format off */
    return json_pack("{ss so sI ss so so}",
                     "op", !client->has_torch_waits ? rdzv_op_name(waiter->op)
                           : waiter->op == RDZV_OP_WAIT ? "torch wait" : "torch barrier",
                     "keys", keys,
                     "keys_omitted", (json_int_t)(set->unseen - json_array_size(keys)),
                     "host", blob_text(client->host),
                     "pid", client->is_sessionless ? json_null() : json_integer(client->pid),
                     "waited_ms", age(client->job, waiter->since_ms));
    /* clang-format on */
}

static json_t *report_waits(const struct job *job, size_t shares, json_int_t *omitted)
{
    json_t *waits = json_array();
    const struct waiter *waiter;

    TAILQ_FOREACH (waiter, &job->waiters, in_job) {
        if (!waiter_is_for_keys(waiter) || !waiter_is_live(waiter))
            continue;
        if (json_array_size(waits) < MAX(WAITS_MAX / shares, 1))
            report_append(&waits, report_wait(waiter));
        else
            ++*omitted;
    }
    return waits;
}

static json_t *report_last_failure(const struct job *job)
{
    if (!job->last_failure)
        return json_null();
    return merge(report_failure(job->last_failure_status, job->last_failure),
                 json_pack("{so sb}", "age_ms", age(job, job->last_failure_ms), "regrouped",
                           job->has_regrouped));
}

/* Its lists get one of @p shares equal parts of their caps. */
static json_t *report_detail(const struct job *job, size_t shares)
{
    const struct blob *frozen = job->report_at_abort;
    json_int_t groups_omitted = 0;
    json_int_t waits_omitted = 0;
    json_t *groups = report_groups(job, shares, &groups_omitted);
    json_t *waits = report_waits(job, shares, &waits_omitted);
    json_t *report = report_summary(job);

    /* clang-format off */
    json_t *detail = json_pack("{so sI sI so so so sI so sI so sI so so*}",
        "verdict", report_diagnosis(job),
        "keys", (json_int_t)job->keys->value_count,
        "memory", (json_int_t)job->account->used,
        "ttl_ms", duration(job_ttl_ms(job)),
        "peer_timeout_ms", duration(job_peer_timeout_ms(job)),
        "resume_grace_ms", duration(job_resume_grace_ms(job)),
        "unanswered_probes", (json_int_t)reports_count_unanswered(job),
        "groups", groups,
        "groups_omitted", groups_omitted,
        "waits", waits,
        "waits_omitted", waits_omitted,
        "last_failure", report_last_failure(job),
        "at_abort", frozen ? json_loadb((const char *)frozen->data, frozen->size, 0, NULL) : NULL);
    /* clang-format on */

    return merge(merge(report, detail), report_launch_detail(job, shares));
}

/* The jobs that have clients share the caps, so a family's report costs what one job's does. */
static size_t count_shares(const struct job *job)
{
    const struct job *each;
    size_t count = 0;

    JOB_AND_CHILDREN_FOREACH (each, job)
        count += !LIST_EMPTY(&each->clients);
    return MAX(count, 1);
}

/* Children with waits come first, and then those with clients, so that they get the detail. */
static json_t *report_children(const struct job *job, size_t shares)
{
    json_t *children = json_array();
    const struct job *child;

    for (int interest = 2; interest >= 0; interest--) {
        TAILQ_FOREACH (child, &job->children, in_parent) {
            if (!LIST_EMPTY(&child->clients) + (waiter_oldest_live(child) != NULL) == interest)
                report_append(&children, json_array_size(children) < DETAILED_CHILDREN_MAX
                                             ? report_detail(child, shares)
                                             : report_summary(child));
        }
    }
    return children;
}

json_t *report_job(const struct job *job)
{
    size_t shares = MIN(count_shares(job), DETAILED_CHILDREN_MAX);

    return merge(report_detail(job, shares),
                 json_pack("{so}", "children", report_children(job, shares)));
}

void report_keep_for_abort(struct job *job)
{
    size_t shares = count_shares(job);
    struct job *each;

    JOB_AND_CHILDREN_FOREACH (each, job) {
        if (!each->aborted && (each == job || !LIST_EMPTY(&each->clients)))
            each->report_at_abort = report_to_blob(each->account, report_detail(each, shares));
    }
}
