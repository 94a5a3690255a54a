/* SPDX-License-Identifier: MIT */
/*
 * The commands that enter, leave and abort a group. A join enters the one forming generation of its
 * name and attempt, or starts it.
 */
#include <stdio.h>

#include "common/error.h"
#include "common/peer_timeout.h"
#include "daemon/commands/command.h"
#include "daemon/commands/conflict.h"
#include "daemon/core/failure.h"
#include "daemon/core/group_failure.h"
#include "daemon/core/job.h"
#include "daemon/core/lost_processes.h"
#include "daemon/core/round.h"
#include "daemon/core/waiter.h"

static enum rdzv_status check_arguments(const struct call *call)
{
    const struct rdzv_join *join = &call->request->join;

    if (MAX(join->name.size, MAX(join->attempt.size, join->node.size)) > RDZV_LABEL_MAX)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "join: the group's name, attempt and node may each have at most %d bytes",
                         RDZV_LABEL_MAX);
    if (join->size == 0 || join->rank < RDZV_ANY_RANK || join->rank >= (int64_t)join->size)
        return rdzv_fail(
            RDZV_ERR_INVALID,
            "join of group \"%s\": a group of size %u has no rank %d; ranks count from 0",
            RDZV_ESCAPED(join->name), join->size, join->rank);
    /* A journal of format 1 may hold a peer timeout that this check refuses. */
    if (!call->core->replaying && rdzv_check_peer_timeout(join->peer_timeout_ms) != RDZV_OK)
        return RDZV_ERR_INVALID;
    return check_limit("the group's size", join->size, "max-ranks",
                       call->core->settings->max_ranks);
}

static bool agrees(const struct group *group, const struct rdzv_join *join)
{
    return join->size == group->size && (join->rank == RDZV_ANY_RANK) == group->any_rank;
}

/* All ranks get the message of a strict join, so it cannot speak of "this rank". */
static enum rdzv_status fail_for_disagreement(struct call *call, struct group *group)
{
    const struct rdzv_join *join = &call->request->join;
    const struct member *other = group_lowest_member(group);
    bool is_strict = call->request->flags & RDZV_FLAG_STRICT;
    char who[MEMBER_TEXT_MAX] = "this rank";
    struct blob *failure;

    if (is_strict)
        snprintf(who, sizeof(who), "pid %u on %s", call->client->pid,
                 blob_text(call->client->host));
    if (join->size != group->size)
        failure = failure_new(group, (struct blame){.member = other},
                              "join of group \"%s\": %s gave size %u, but %s gave size %u",
                              GROUP_NAME(group), who, join->size, MEMBER_NAME(other), group->size);
    else
        failure = failure_new(group, (struct blame){.member = other},
                              "join of group \"%s\": either all ranks ask for any rank, or none "
                              "does; %s differs from %s",
                              GROUP_NAME(group), is_strict ? who : "this one", MEMBER_NAME(other));
    return is_strict ? conflict_fail_group(call, group, failure)
                     : failure_refuse(RDZV_ERR_CONFLICT, failure);
}

static enum rdzv_status fail_for_elastic(struct call *call, struct elastic *elastic)
{
    char wish[48];

    snprintf(wish, sizeof(wish), "a fixed size of %u", call->request->join.size);
    return conflict_with_elastic(call, elastic, wish, call->request->flags & RDZV_FLAG_STRICT);
}

static enum rdzv_status start_forming(struct job *job, const struct rdzv_join *join,
                                      struct group **out)
{
    *out = group_new(job, join->name, join->attempt, join->size);
    if (!*out)
        return rdzv_fail_nomem("a group in the daemon");
    (*out)->any_rank = join->rank == RDZV_ANY_RANK;
    group_open_to_joins(*out);
    return RDZV_OK;
}

/* A process that is exactly one rank of the group "world" keeps that world rank in other groups. */
static const struct member *find_in_world(const struct client *client, const struct rdzv_join *join)
{
    const struct rdzv_bytes world = rdzv_str("world");
    const struct member *oldest = TAILQ_FIRST(&client->members);
    const struct member *next = oldest ? TAILQ_NEXT(oldest, in_client) : NULL;

    if (!oldest || rdzv_bytes_equal(join->name, world) ||
        !rdzv_bytes_equal(blob_bytes(oldest->group->name), world) ||
        (next && next->group == oldest->group))
        return NULL;
    return oldest;
}

static bool enter(struct call *call, struct group *group)
{
    const struct rdzv_join *join = &call->request->join;
    const struct member *in_world = find_in_world(call->client, join);
    const struct member_origin origin = {
        .client = call->client,
        .node = join->node,
        .world_rank = in_world ? in_world->world_rank : join->rank,
        .world = in_world ? in_world->world : 0,
        .peer_timeout_ms =
            join->peer_timeout_ms ? join->peer_timeout_ms : call->client->peer_timeout_ms,
        .resume_grace_ms =
            join->resume_grace_ms ? join->resume_grace_ms : job_resume_grace_ms(call->job),
    };
    struct waiter *waiter = call_defer(call);

    if (!waiter)
        return false;

    struct member *member =
        group_add_member(group, group->any_rank ? group->arrived : (uint32_t)join->rank, &origin);
    if (!member) {
        waiter_drop(waiter);
        return false;
    }
    round_enter(member, waiter);
    lost_processes_remove(call->client);
    return true;
}

/* A duplicate rank means that two launches are mixing, so the whole forming group fails. */
static enum rdzv_status fail_for_duplicate(struct call *call, const struct member *holder)
{
    struct group *group = holder->group;
    struct blob *message = failure_new(
        group, (struct blame){.member = holder},
        "join of group \"%s\": duplicate rank; %s is already there, and pid %u on %s came too. If "
        "that is another launch, give each its own job or RDZV_ATTEMPT",
        GROUP_NAME(group), MEMBER_NAME(holder), call->client->pid, blob_text(call->client->host));

    return conflict_fail_group(call, group, message);
}

/* The journal does not hold the state of connections, so this result is a replay input. */
static bool has_died(struct call *call, const struct member *holder)
{
    if (!call->core->replaying)
        call->replay_input = holder->client->closed_by_peer || holder->client->is_ending;
    return call->replay_input;
}

enum rdzv_status run_join(struct call *call)
{
    const struct rdzv_join *join = &call->request->join;
    struct group *group = group_find_open(call->job, join->name, join->attempt);
    struct elastic *elastic = elastic_find(call->job, join->name, join->attempt);
    enum rdzv_status status = check_arguments(call);

    if (status != RDZV_OK)
        return status;
    if (elastic && !elastic->result)
        return fail_for_elastic(call, elastic);
    if (group && !agrees(group, join))
        return fail_for_disagreement(call, group);

    struct member *holder =
        group && !group->any_rank ? group_find_member(group, (uint32_t)join->rank) : NULL;
    if (holder && !has_died(call, holder))
        return fail_for_duplicate(call, holder);
    if (!group || holder)
        status = start_forming(call->job, join, &group);
    if (status != RDZV_OK)
        return status;
    if (!enter(call, group)) {
        if (group->arrived == 0)
            group_free(group);
        return rdzv_fail_nomem("a rank in the daemon");
    }

    /* A rerun replaces a dead rank. Fail the old generation last, when this join cannot fail. */
    if (holder)
        member_lose(holder, "its connection closed, and another process took its rank");
    if (group->arrived == group->size) {
        failure_note_regrouping(group);
        group_seal(group);
    }
    return RDZV_OK;
}

enum rdzv_status run_leave(struct call *call)
{
    member_leave(call->member, (uint64_t)call->request->number);
    return RDZV_OK;
}

enum rdzv_status run_resign(struct call *call)
{
    struct member *member = call->member;
    char reason[RDZV_REASON_MAX];

    /* An abort fails groups in steps that are not journalled, so it counts from its start. */
    if (member->group->failure == RDZV_OK && !call->job->aborted)
        member_lose(member, rdzv_escape(reason, sizeof(reason), call->request->value));
    return run_leave(call);
}

enum rdzv_status run_group_abort(struct call *call)
{
    bool network = call->request->flags & RDZV_FLAG_NETWORK;
    char reason[640];
    struct member *member = call->member;
    struct group *group = member->group;
    enum rdzv_status failure = network ? RDZV_ERR_NETWORK : RDZV_ERR_ABORTED;
    rdzv_escape(reason, sizeof(reason), call->request->value);

    struct blob *message =
        failure_new(group, (struct blame){.member = member, .reason = reason},
                    "%s %s group \"%s\": %s", MEMBER_NAME(member),
                    network ? "found a network failure in" : "aborted", GROUP_NAME(group), reason);
    if (!(call->request->flags & RDZV_FLAG_CONSEQUENCE)) {
        group_fail(group, failure, blob_ref(message));
    } else if (group->failure == RDZV_OK) {
        job_log_failure(group->job, message);
        group_fail_quietly(group, failure, message);
    }
    blob_unref(message);
    return RDZV_OK;
}
