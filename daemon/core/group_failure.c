/* SPDX-License-Identifier: MIT */
/* Fails groups and rounds, tells their ranks, and removes the ranks that leave or are lost. */
#include "daemon/core/group_failure.h"

#include <inttypes.h>
#include <stdio.h>

#include "daemon/core/elastic.h"
#include "daemon/core/failure.h"
#include "daemon/core/job.h"
#include "daemon/core/lost_processes.h"
#include "daemon/core/round.h"
#include "daemon/core/split.h"
#include "daemon/core/waiter.h"

enum rdzv_status group_check_health(const struct group *group)
{
    if (group->failure == RDZV_OK)
        return RDZV_OK;
    return failure_refuse(group->failure, blob_ref(group->failure_message));
}

void member_announce_failure(const struct member *member)
{
    const struct group *group = member->group;

    if (member->client && group->failure != RDZV_OK)
        client_send(member->client, &(struct reply){
                                        .kind = RDZV_REPLY_GROUP_FAILED,
                                        .status = group->failure,
                                        .number = (int64_t)member->handle,
                                        .body = group->failure_message,
                                    });
}

static void fail_tied_waits(struct member *member, enum rdzv_status status, struct blob *message)
{
    while (!LIST_EMPTY(&member->tied_waiters))
        waiter_answer(LIST_FIRST(&member->tied_waiters), status, message);
}

void group_fail_quietly(struct group *group, enum rdzv_status status, struct blob *message)
{
    if (group->failure != RDZV_OK)
        return;
    /* A job's abort proceeds in steps. It came first, even if it has not reached this group. */
    if (group->job->aborted) {
        status = RDZV_ERR_ABORTED;
        message = group->job->abort_message;
    }
    if (group->forming) {
        round_end(group, status, message);
        group_free(group);
        return;
    }

    group->failure = status;
    group->failure_message = blob_ref(message);
    group_forget_failed_rounds(group);
    /* The event goes first, so that a rank whose call fails finds the group's status set. */
    for (uint32_t rank = 0; rank < group->size; rank++) {
        member_announce_failure(group->members[rank]);
        fail_tied_waits(group->members[rank], status, message);
    }
    round_end(group, status, message);
}

void group_fail(struct group *group, enum rdzv_status status, struct blob *message)
{
    struct job *job = group->job;

    /* A candidate that goes harms nobody. */
    if (group_is_candidate(group))
        log_line(job->core->logger, RDZV_LOG_INFO, "job %s: %s", job->name, blob_text(message));
    else if (group->failure == RDZV_OK && !job->aborted)
        failure_note(group, status, message);
    group_fail_quietly(group, status, message);
    blob_unref(message);
}

/* If there is no memory for the record, latecomers still fail, but without the detail. */
static void remember_failure(struct group *group, enum rdzv_status status, struct blob *message)
{
    uint32_t latecomers = 0;

    for (uint32_t rank = 0; rank < group->size; rank++)
        latecomers += round_needs(group->members[rank]);

    struct failed_round *failed =
        latecomers ? account_alloc(group->job->account, sizeof(*failed)) : NULL;
    if (!failed)
        return;
    *failed = (struct failed_round){
        .number = group->rounds_ended,
        .latecomers = latecomers,
        .status = status,
        .message = blob_ref(message),
    };
    TAILQ_INSERT_TAIL(&group->failed_rounds, failed, in_group);
}

void round_fail(struct group *group, enum rdzv_status status, struct blob *message)
{
    if (group->job->aborted) {
        group_fail_quietly(group, status, message);
    } else {
        group->rounds_ended++;
        remember_failure(group, status, message);
        failure_note(group, status, message);
        round_end(group, status, message);
    }
    blob_unref(message);
}

void round_fail_for_leaver(struct group *group, const struct member *leaver)
{
    round_fail(group, RDZV_ERR_PEER_LOST,
               failure_new(group, (struct blame){.member = leaver},
                           "%s of group \"%s\" needs %s, which has left", ROUND_NAME(group),
                           GROUP_NAME(group), MEMBER_NAME(leaver)));
}

void round_give_up(struct member *member, enum rdzv_status status)
{
    struct group *group = member->group;
    struct blob *message = round_explain_giving_up(member, status == RDZV_ERR_TIMEOUT);

    if (group->forming) {
        group_fail(group, status, blob_ref(message));
    } else if (group->failure == RDZV_OK) {
        round_fail(group, status, blob_ref(message));
    } else {
        failure_note(group, status, message);
        round_end(group, status, message);
    }
    blob_unref(message);
}

/* In a failed group, a shrink may be waiting for this member, and can now go on without it. */
static void mark_absent(struct member *member, enum member_state state, struct blob *message)
{
    struct group *group = member->group;

    member->state = state;
    if (--group->present == 0)
        elastic_remove(group);
    if (group->failure == RDZV_OK)
        return;
    if (member->waiter) {
        waiter_answer(member->waiter, RDZV_ERR_PEER_LOST, message);
        group->arrived--;
    }
    shrink_complete_if_ready(group);
}

/* A survivor of the failure that its launcher then stops does not count as another loss. */
static void count_loss(const struct member *member)
{
    if (!member->group->job->aborted && !group_is_candidate(member->group) &&
        !failure_was_survived_by(member))
        lost_processes_add(member->client);
}

void member_lose(struct member *member, const char *cause)
{
    struct group *group = member->group;
    bool was_forming = group->forming;
    struct blob *message =
        failure_new(group, (struct blame){.member = member, .reason = cause},
                    "group \"%s\" lost %s: %s", GROUP_NAME(group), MEMBER_NAME(member), cause);

    count_loss(member);
    group_fail(group, RDZV_ERR_PEER_LOST, blob_ref(message));
    if (!was_forming)
        mark_absent(member, MEMBER_LOST, message);
    blob_unref(message);
}

/* The default label is the host's name, a slash, and IDs that would tell a reader nothing. */
static struct rdzv_bytes node_name_of(const struct member *member)
{
    struct rdzv_bytes label = blob_bytes(member->node->name);
    struct rdzv_bytes host = blob_bytes(member->host);
    bool is_default = label.size > host.size && rdzv_starts_with(label, host) &&
                      ((const char *)label.data)[host.size] == '/';

    return is_default || label.size == 0 ? host : label;
}

/* A launcher may have stopped the others because of the first, so the message names it too. */
static struct blob *explain_dark_node(const struct member *first, const char *cause)
{
    const struct group *group = first->group;
    struct rdzv_ranges ranks = {0};
    struct blame blame = {.ranks = &ranks, .reason = cause};
    char unnumbered[32];

    group_sort_members(group);
    for (uint32_t i = 0; i < group->member_count; i++) {
        const struct member *member = group->members[i];

        if (!member_is_present_on(member, first->node))
            continue;
        if (!blame.member)
            blame.member = member;
        if (member_has_rank(member))
            rdzv_ranges_add(&ranks, member->rank);
        else
            ranks.count++;
    }
    snprintf(unnumbered, sizeof(unnumbered), "%u ranks", ranks.count);
    return failure_new(group, blame, "group \"%s\" lost %s (node %s): %s; the first was %s",
                       GROUP_NAME(group),
                       member_has_rank(first) ? rdzv_ranges_finish(&ranks) : unnumbered,
                       RDZV_ESCAPED(node_name_of(first)), cause, MEMBER_NAME(first));
}

void member_lose_with_node(struct member *first, const char *cause)
{
    struct group *group = first->group;
    const struct node *node = first->node;
    bool was_forming = group->forming;
    struct blob *message = explain_dark_node(first, cause);

    for (uint32_t i = 0; i < group->member_count; i++) {
        if (member_is_present_on(group->members[i], node))
            count_loss(group->members[i]);
    }
    group_fail(group, RDZV_ERR_PEER_LOST, blob_ref(message));
    for (uint32_t rank = 0; !was_forming && rank < group->size; rank++) {
        if (member_is_present_on(group->members[rank], node))
            mark_absent(group->members[rank], MEMBER_LOST, message);
    }
    blob_unref(message);
}

/*
 * A replay must compute the same cost. So the cost ignores group->failure in an aborted job, where
 * steps that are not journalled set that field.
 */
size_t member_removal_cost(const struct member *member)
{
    const struct group *group = member->group;
    bool fails_group =
        member->state == MEMBER_PRESENT && group->failure == RDZV_OK && !group->job->aborted;

    return fails_group || group->held == 1 ? group->member_count : 1;
}

static void release_member(struct member *member)
{
    struct group *group = member->group;

    member_detach(member);
    if (group->held == 0)
        group_free(group);
}

static void abandon(struct member *member)
{
    bool was_forming = member->group->forming;

    if (member->state == MEMBER_PRESENT)
        member_lose(member, "it closed its client without leaving the group");
    if (!was_forming)
        release_member(member);
}

/*
 * The oldest member goes first, so that the job's failure names the group that the user created.
 * Journal format 1 had the reverse order, which decides the handles of any shrinks that complete.
 */
size_t members_abandon(struct client *client, size_t most)
{
    size_t cost = 0;

    while (cost < most && !TAILQ_EMPTY(&client->members)) {
        struct member *member = client->core->replay_version == 1
                                    ? TAILQ_LAST(&client->members, member_list)
                                    : TAILQ_FIRST(&client->members);

        cost += member_removal_cost(member);
        abandon(member);
    }
    return cost;
}

/* Collectives bypass the daemon, so only a heartbeat shows that one needs a rank that has left. */
static bool fail_for_needed_leaver(const struct member *member)
{
    struct group *group = member->group;
    const struct member *leaver = group->earliest_leaver;

    if (!leaver || group->failure != RDZV_OK ||
        member->progress.entered <= leaver->progress.entered)
        return false;

    struct blob *message = failure_new(
        group, (struct blame){.member = leaver},
        "%s left group \"%s\" before %s #%" PRIu64 ", which needs it", MEMBER_NAME(leaver),
        GROUP_NAME(group), member->progress.call, member->progress.entered);
    group_fail(group, RDZV_ERR_PEER_LOST, message);
    return true;
}

bool member_note_progress(struct member *member, const struct rdzv_progress *progress)
{
    if (member->state != MEMBER_PRESENT)
        return false;
    member->progress = (struct progress){
        .entered = progress->entered,
        .finished = progress->finished,
        .age_ms = progress->age_ms,
        .heard_ms = member->group->job->core->now_ms,
        .idle_ms = progress->idle_ms,
        .message = progress->message,
    };
    rdzv_escape(member->progress.call, sizeof(member->progress.call), progress->call);
    return fail_for_needed_leaver(member);
}

void member_leave(struct member *member, uint64_t calls_entered)
{
    struct group *group = member->group;
    struct blob *message = NULL;

    if (member->state != MEMBER_PRESENT) {
        release_member(member);
        return;
    }
    if (member->waiter || !LIST_EMPTY(&member->tied_waiters))
        message = blob_printf(group->job->account, "this rank left group \"%s\" during the call",
                              GROUP_NAME(group));
    member->progress.entered = member->progress.finished = calls_entered;
    if (!group->earliest_leaver || calls_entered < group->earliest_leaver->progress.entered)
        group->earliest_leaver = member;

    fail_tied_waits(member, RDZV_ERR_CANCELLED, message);
    mark_absent(member, MEMBER_LEFT, message);
    if (group->failure == RDZV_OK && group->arrived > 0)
        round_fail_for_leaver(group, member);
    blob_unref(message);
    release_member(member);
}
