/* SPDX-License-Identifier: MIT */
/* The commands of elastic groups. A join only queues a candidate, and a timer's command seals. */
#include <stdio.h>

#include "common/error.h"
#include "daemon/commands/command.h"
#include "daemon/commands/conflict.h"
#include "daemon/core/elastic_decision.h"
#include "daemon/core/failure.h"
#include "daemon/core/group_failure.h"
#include "daemon/core/job.h"
#include "daemon/core/lost_processes.h"
#include "daemon/core/round.h"
#include "daemon/core/waiter.h"

enum {
    TERMS_TEXT_MAX = 320
};

static enum rdzv_status check_arguments(const struct call *call)
{
    const struct rdzv_elastic_join *join = &call->request->elastic;

    if (MAX(join->name.size, MAX(join->attempt.size, join->node.size)) > RDZV_LABEL_MAX ||
        call->request->value.size > RDZV_TERMS_MAX)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "join: the group's name, attempt and node may each have at most %d bytes, "
                         "and its terms %d",
                         RDZV_LABEL_MAX, RDZV_TERMS_MAX);
    if (join->min == 0 || join->min > join->max)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "join of group \"%s\": the smallest size, %u, must be from 1 to the "
                         "largest, %u",
                         RDZV_ESCAPED(join->name), join->min, join->max);
    return check_limit("the group's size", join->max, "max-ranks", call->core->settings->max_ranks);
}

static bool agrees(const struct elastic *elastic, const struct rdzv_wire_request *request)
{
    return request->elastic.min == elastic->min && request->elastic.max == elastic->max &&
           rdzv_bytes_equal(request->value, blob_bytes(elastic->terms));
}

static enum rdzv_status fail_for_terms(struct call *call, struct elastic *elastic)
{
    const struct rdzv_elastic_join *join = &call->request->elastic;
    char terms[TERMS_TEXT_MAX];
    char wish[TERMS_TEXT_MAX + 64];

    snprintf(wish, sizeof(wish), "%u to %u members with \"%s\"", join->min, join->max,
             rdzv_escape(terms, sizeof(terms), call->request->value));
    return conflict_with_elastic(call, elastic, wish, true);
}

static enum rdzv_status fail_for_fixed_size(struct call *call, struct group *group)
{
    const struct rdzv_elastic_join *join = &call->request->elastic;
    const struct member *other = group_lowest_member(group);
    char terms[TERMS_TEXT_MAX];

    return conflict_fail_group(
        call, group,
        failure_new(group, (struct blame){.member = other},
                    "join of group \"%s\": pid %u on %s asked for %u to %u members with \"%s\", "
                    "but %s for a fixed size of %u; give all the same",
                    GROUP_NAME(group), call->client->pid, blob_text(call->client->host), join->min,
                    join->max, rdzv_escape(terms, sizeof(terms), call->request->value),
                    MEMBER_NAME(other), group->size));
}

static void leave_previous(const struct call *call)
{
    if (call->member)
        member_leave(call->member, (uint64_t)call->request->number);
}

static enum rdzv_status answer_after_end(struct call *call, const struct elastic *elastic)
{
    struct waiter *waiter = call_defer(call);

    if (!waiter)
        return rdzv_fail_nomem("an answer in the daemon");
    elastic_answer_with_result(elastic, waiter);
    leave_previous(call);
    return RDZV_OK;
}

/* A candidate that is in no queue yet. NULL if out of memory. */
static struct group *make_candidate(struct call *call, bool returns)
{
    const struct rdzv_elastic_join *join = &call->request->elastic;
    const struct member_origin origin = {
        .client = call->client,
        .node = join->node,
        .world_rank = returns ? call->member->world_rank : -1,
        .peer_timeout_ms = call->client->peer_timeout_ms,
        .resume_grace_ms = job_resume_grace_ms(call->job),
    };
    struct group *group = group_new(call->job, join->name, join->attempt, 1);

    if (!group)
        return NULL;
    group->any_rank = true;
    group->has_returned = returns;

    struct member *member = group_add_member(group, 0, &origin);
    struct waiter *waiter = member ? call_defer(call) : NULL;
    if (!waiter) {
        group_free(group);
        return NULL;
    }
    round_enter(member, waiter);
    return group;
}

static struct elastic *start_elastic(const struct call *call, struct group *first)
{
    const struct rdzv_elastic_join *join = &call->request->elastic;
    struct blob *terms = blob_copy(call->job->account, call->request->value);
    struct elastic *elastic = terms ? elastic_new(call->job, first->name, first->attempt) : NULL;

    if (!elastic) {
        blob_unref(terms);
        return NULL;
    }
    elastic->min = join->min;
    elastic->max = join->max;
    elastic->terms = terms;
    elastic->last_call_ms = join->last_call_ms;
    elastic->timeout_ms = join->timeout_ms;
    return elastic;
}

/* Tells a healthy generation to make way for the next. The job has not failed. */
static void cancel_generation(struct group *running, const struct member *cause, const char *deed)
{
    if (!running || running->failure != RDZV_OK)
        return;

    struct blob *message =
        failure_new(running, (struct blame){.member = cause, .reason = deed},
                    "group \"%s\" forms again: pid %u on %s %s", GROUP_NAME(running), cause->pid,
                    blob_text(cause->host), deed);
    log_line(running->job->core->logger, RDZV_LOG_INFO, "job %s: %s", running->job->name,
             blob_text(message));
    group_fail_quietly(running, RDZV_ERR_CANCELLED, message);
    blob_unref(message);
}

/* @p elastic is NULL for the first join. @p ended, if not NULL, makes way for a new launch. */
static enum rdzv_status enqueue(struct call *call, struct elastic *elastic, bool returns,
                                struct group *ended)
{
    struct group *candidate = make_candidate(call, returns);

    if (candidate && !elastic && !(elastic = start_elastic(call, candidate))) {
        waiter_drop(candidate->members[0]->waiter);
        group_free(candidate);
    }
    if (!candidate || !elastic)
        return rdzv_fail_nomem("a rank in the daemon");

    if (ended)
        elastic_remove(ended);
    if (returns)
        cancel_generation(elastic->running, call->member, "has joined again");
    else if (elastic_vacancies(elastic) > 0)
        cancel_generation(elastic->running, candidate->members[0], "has come to join it");
    /* The candidate goes first, so that it counts if its leaving ends the generation. */
    elastic_add(elastic, candidate);
    leave_previous(call);
    lost_processes_remove(call->client);
    return RDZV_OK;
}

static enum rdzv_status join_existing(struct call *call, struct elastic *elastic)
{
    const struct member *previous = call->member;
    bool returns =
        previous && previous->group == elastic->running && previous->state == MEMBER_PRESENT;

    /* A script may run two launches in a row, and the second must not take the first's result. */
    if (elastic->result && !previous)
        return enqueue(call, NULL, false, elastic->running);
    if (elastic->result)
        return answer_after_end(call, elastic);
    if (!agrees(elastic, call->request))
        return fail_for_terms(call, elastic);
    if (returns || elastic_vacancies(elastic) > 0)
        return enqueue(call, elastic, returns, NULL);
    if (!(call->request->flags & RDZV_FLAG_SPARE)) {
        call->reply.number = RDZV_ELASTIC_FULL;
        return RDZV_OK;
    }

    enum rdzv_status status = check_limit("the number of spares", elastic->candidate_count + 1,
                                          "max-ranks", call->core->settings->max_ranks);
    return status == RDZV_OK ? enqueue(call, elastic, false, NULL) : status;
}

enum rdzv_status run_join_elastic(struct call *call)
{
    const struct rdzv_elastic_join *join = &call->request->elastic;
    enum rdzv_status status = check_arguments(call);

    /* The previous group may have failed, which the dispatcher's own look-up would refuse. */
    if (status == RDZV_OK && call->request->group)
        status = member_find_sealed(call->client, call->request->group, &call->member);
    if (status != RDZV_OK)
        return status;

    struct group *fixed = group_find_open(call->job, join->name, join->attempt);
    if (fixed)
        return fail_for_fixed_size(call, fixed);

    struct elastic *elastic = elastic_find(call->job, join->name, join->attempt);
    return elastic ? join_existing(call, elastic) : enqueue(call, NULL, false, NULL);
}

enum rdzv_status run_end_elastic(struct call *call)
{
    const struct group *group = call->member->group;
    struct elastic *elastic = group->elastic;
    struct rdzv_bytes result = call->request->value;

    if (result.size > RDZV_RESULT_MAX)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "end of group \"%s\": the result has %zu bytes, and may have at most %d",
                         GROUP_NAME(group), result.size, RDZV_RESULT_MAX);
    /* A lost member does not speak for a job that has gone on without it. */
    if (call->member->state == MEMBER_LOST)
        return rdzv_fail(RDZV_ERR_PEER_LOST,
                         "end of group \"%s\": this rank, %u, was itself declared lost",
                         GROUP_NAME(group), call->member->rank);
    if (!elastic || elastic->result)
        return RDZV_OK;

    struct blob *copy = blob_copy(call->job->account, result);
    if (!copy)
        return rdzv_fail_nomem("a result in the daemon");
    elastic_end(elastic, copy);
    return RDZV_OK;
}

enum rdzv_status run_decide_elastic(struct call *call)
{
    struct member *member;
    enum rdzv_status status = member_find(call->client, call->request->group, &member);

    if (status != RDZV_OK)
        return status;
    if (!group_is_candidate(member->group) || member->group->elastic->running)
        return rdzv_fail(RDZV_ERR_INVALID, "group \"%s\" has nothing to decide",
                         GROUP_NAME(member->group));
    elastic_decide(member->group->elastic);
    return RDZV_OK;
}
