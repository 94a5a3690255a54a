/* SPDX-License-Identifier: MIT */
/* Finds stragglers from the ranks' heartbeats and waits, and describes them in sentences. */
#include "daemon/report/diagnosis.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/ranges.h"
#include "common/units.h"
#include "daemon/core/elastic_decision.h"
#include "daemon/core/job.h"
#include "daemon/core/key_wait.h"
#include "daemon/core/round.h"

/* Ranks send heartbeats at different times, so in a younger call some always seem to be behind. */
enum {
    STUCK_AFTER_MS = 100
};

enum {
    LINES_MAX = 16,
    FAMILY_LINES_MAX = 64,
    CULPRITS_TEXT_MAX = 720
};

bool member_is_unresponsive(const struct member *member)
{
    return member->client && (!member->client->link || member->client->owes_probe_answer);
}

/* The earliest call that a responsive (or unresponsive) rank is in, from the rank longest in it. */
static const struct progress *earliest_call(const struct group *group, bool unresponsive)
{
    const struct progress *stuck = NULL;

    for (uint32_t rank = 0; rank < group->size; rank++) {
        const struct progress *progress = &group->members[rank]->progress;

        if (member_is_unresponsive(group->members[rank]) != unresponsive ||
            progress->finished >= progress->entered || progress->age_ms < STUCK_AFTER_MS)
            continue;
        if (!stuck || progress->entered < stuck->entered ||
            (progress->entered == stuck->entered && progress->age_ms > stuck->age_ms))
            stuck = progress;
    }
    return stuck;
}

const struct progress *find_stuck_call(const struct group *group)
{
    if (group->forming || group->failure != RDZV_OK)
        return NULL;

    /* Prefer responsive ranks: a stopped rank's last heartbeat may be many calls old. */
    const struct progress *stuck = earliest_call(group, false);
    return stuck ? stuck : earliest_call(group, true);
}

/* "; it has been silent for 40s", or nothing. */
static void describe_contact(char *out, size_t size, const struct member *member)
{
    const struct client *client = member->client;
    uint64_t silence_ms = client ? client->core->now_ms - client->last_heard_ms : 0;

    if (!client)
        snprintf(out, size, "; it has left");
    else if (!client->link)
        snprintf(out, size, "; it is disconnected");
    else if (client->owes_probe_answer)
        snprintf(out, size, "; it has been silent for %s", RDZV_DURATION(silence_ms));
    else
        out[0] = '\0';
}

/* A rank that was stopped inside a call blocks it as much as a rank that never entered it. */
static const char *describe_all_inside(char out[CULPRITS_TEXT_MAX], const struct group *group)
{
    char contact[80];

    for (uint32_t rank = 0; rank < group->size; rank++) {
        if (member_is_unresponsive(group->members[rank])) {
            describe_contact(contact, sizeof(contact), group->members[rank]);
            snprintf(out, CULPRITS_TEXT_MAX, "every rank has entered it, but %s does not answer%s",
                     MEMBER_NAME(group->members[rank]), contact);
            return out;
        }
    }
    return "every rank has entered it";
}

static const char *describe_culprits(char out[CULPRITS_TEXT_MAX], const struct group *group,
                                     struct rdzv_ranges *culprits)
{
    const struct member *first = group->members[culprits->lowest];
    char contact[80];

    if (culprits->count == 0)
        return describe_all_inside(out, group);
    describe_contact(contact, sizeof(contact), first);
    if (culprits->count == 1)
        snprintf(out, CULPRITS_TEXT_MAX, "%s has not entered it%s", MEMBER_NAME(first), contact);
    else
        snprintf(out, CULPRITS_TEXT_MAX, "%s have not entered it; the first is %s%s",
                 rdzv_ranges_finish(culprits), MEMBER_NAME(first), contact);
    return out;
}

static json_t *blame(const struct group *group, struct rdzv_ranges *inside, const char *call,
                     uint64_t age_ms, struct rdzv_ranges *culprits)
{
    char text[CULPRITS_TEXT_MAX];

    return json_sprintf("group \"%s\": %s in %s for %s; %s", GROUP_NAME(group),
                        rdzv_ranges_finish(inside), call, RDZV_DURATION(age_ms),
                        describe_culprits(text, group, culprits));
}

static json_t *diagnose_round(const struct group *group)
{
    uint64_t age_ms = group->job->core->now_ms - group->round_since_ms;
    struct rdzv_ranges inside = {0};
    struct rdzv_ranges culprits = {0};
    char missing[MISSING_TEXT_MAX];

    if (group->forming)
        return json_sprintf("group \"%s\": forming for %s; %s", GROUP_NAME(group),
                            RDZV_DURATION(age_ms), round_describe_missing(missing, group));
    for (uint32_t rank = 0; rank < group->size; rank++) {
        if (group->members[rank]->waiter)
            rdzv_ranges_add(&inside, rank);
        else if (round_needs(group->members[rank]))
            rdzv_ranges_add(&culprits, rank);
    }
    return blame(group, &inside, ROUND_NAME(group), age_ms, &culprits);
}

static json_t *diagnose_collective(const struct group *group, const struct progress *stuck)
{
    uint64_t age_ms = rdzv_after(stuck->age_ms, group->job->core->now_ms - stuck->heard_ms);
    struct rdzv_ranges inside = {0};
    struct rdzv_ranges culprits = {0};
    char call[64];

    for (uint32_t rank = 0; rank < group->size; rank++) {
        const struct progress *progress = &group->members[rank]->progress;

        if (progress->entered < stuck->entered)
            rdzv_ranges_add(&culprits, rank);
        else if (progress->finished < stuck->entered)
            rdzv_ranges_add(&inside, rank);
    }
    snprintf(call, sizeof(call), "%s #%" PRIu64, stuck->call, stuck->entered);
    return blame(group, &inside, call, age_ms, &culprits);
}

static bool is_first_candidate(const struct group *group)
{
    return group_is_candidate(group) && group == TAILQ_FIRST(&group->elastic->candidates);
}

static const char *describe_need(char out[CULPRITS_TEXT_MAX], const struct elastic *elastic)
{
    const struct group *running = elastic->running;
    uint64_t now_ms = elastic->job->core->now_ms;
    uint64_t left_ms =
        elastic->due_ms == RDZV_NEVER ? RDZV_NEVER : elastic->due_ms - MIN(elastic->due_ms, now_ms);
    uint32_t rank = 0;

    if (running) {
        while (running->members[rank]->state != MEMBER_PRESENT)
            rank++;
        snprintf(out, CULPRITS_TEXT_MAX,
                 "%u of the last generation to join again or leave; the first is %s",
                 running->present, MEMBER_NAME(running->members[rank]));
    } else if (elastic->phase == ELASTIC_TOO_FEW) {
        snprintf(out, CULPRITS_TEXT_MAX, "at least %u more; time left: %s",
                 elastic->min - elastic->candidate_count, RDZV_DURATION(left_ms));
    } else {
        snprintf(out, CULPRITS_TEXT_MAX, "up to %u more, but can start without them; time left: %s",
                 elastic_vacancies(elastic), RDZV_DURATION(left_ms));
    }
    return out;
}

static json_t *diagnose_candidates(const struct group *first)
{
    const struct elastic *elastic = first->elastic;
    char need[CULPRITS_TEXT_MAX];

    return json_sprintf("group \"%s\" of %u to %u: %u %s (%s) for %s", GROUP_NAME(first),
                        elastic->min, elastic->max, elastic->candidate_count,
                        elastic->candidate_count == 1 ? "waits" : "wait", CANDIDATE_NAMES(elastic),
                        describe_need(need, elastic));
}

static void list_spares(json_t **lines, const struct job *job)
{
    const struct group *group;

    TAILQ_FOREACH (group, &job->groups, in_job) {
        if (is_first_candidate(group) && group_is_spare(group) &&
            json_array_size(*lines) < LINES_MAX)
            report_append(
                lines, json_sprintf("group \"%s\" is running; waiting as %s: %s", GROUP_NAME(group),
                                    group->elastic->candidate_count == 1 ? "a spare" : "spares",
                                    CANDIDATE_NAMES(group->elastic)));
    }
}

static void diagnose_groups(json_t **lines, const struct job *job)
{
    const struct group *group;

    TAILQ_FOREACH (group, &job->groups, in_job) {
        const struct progress *stuck = find_stuck_call(group);

        if (stuck)
            report_append(lines, diagnose_collective(group, stuck));
        if (is_first_candidate(group) && !group_is_spare(group))
            report_append(lines, diagnose_candidates(group));
        if (group->arrived > 0 && !group_is_candidate(group))
            report_append(lines, diagnose_round(group));
        if (json_array_size(*lines) >= LINES_MAX)
            return;
    }
}

static void diagnose_key_waits(json_t **lines, const struct job *job)
{
    const struct waiter *waiter;
    const struct waiter *oldest = NULL;
    size_t count = 0;
    char absent[KEY_WAIT_TEXT_MAX];

    TAILQ_FOREACH (waiter, &job->waiters, in_job) {
        if (waiter_is_for_keys(waiter) && waiter_is_live(waiter) && count++ == 0)
            oldest = waiter;
    }
    if (oldest)
        report_append(
            lines, json_sprintf("%zu %s for keys; the oldest, from %s, has lacked %s for %s", count,
                                count == 1 ? "wait" : "waits", blob_text(oldest->client->host),
                                key_wait_describe_absent(absent, oldest),
                                RDZV_DURATION(job->core->now_ms - oldest->since_ms)));
}

bool group_failure_matters(const struct group *group)
{
    return group->failure != RDZV_OK && !group_is_regrouping(group) &&
           !(group->present == 0 && group->job->has_regrouped);
}

static void list_failures(json_t **lines, const struct job *job)
{
    const struct group *group;

    TAILQ_FOREACH (group, &job->groups, in_job) {
        if (group_failure_matters(group) && group->failure_message != job->abort_message &&
            json_array_size(*lines) < LINES_MAX)
            report_append(lines, json_string(blob_text(group->failure_message)));
    }
}

static void diagnose_job(json_t **lines, const struct job *job)
{
    diagnose_groups(lines, job);
    diagnose_key_waits(lines, job);
    list_failures(lines, job);
}

static void diagnose_child(json_t **lines, const struct job *child)
{
    json_t *own = json_array();

    /* The message of an abort names its job, and that of the parent's abort is there already. */
    if (child->aborted && !child->parent->aborted)
        report_append(lines, json_string(blob_text(child->abort_message)));
    diagnose_job(&own, child);
    for (size_t i = 0; i < json_array_size(own); i++)
        report_append(lines, json_sprintf("job %s: %s", child->name,
                                          json_string_value(json_array_get(own, i))));
    if (!own)
        report_append(lines, NULL);
    json_decref(own);
}

json_t *report_diagnosis(const struct job *job)
{
    json_t *lines = json_array();
    const struct job *child;

    if (job->aborted)
        report_append(&lines, json_string(blob_text(job->abort_message)));
    diagnose_job(&lines, job);
    TAILQ_FOREACH (child, &job->children, in_parent) {
        if (json_array_size(lines) < FAMILY_LINES_MAX)
            diagnose_child(&lines, child);
    }
    if (json_array_size(lines) == 0)
        report_append(&lines, json_string(job_count_connected(job) == 0 ? "no client is connected"
                                                                        : RDZV_NOTHING_WAITS));
    list_spares(&lines, job);
    return lines;
}
