/* SPDX-License-Identifier: MIT */
/*
 * A step that answers waits is a command, and so is recorded. The others are not, so nothing may
 * depend on how far they have come: a group of an aborted job can fail in only one way, and a
 * discarded one cannot be found.
 */
#include "daemon/core/teardown.h"

#include "common/error.h"
#include "daemon/core/job.h"
#include "daemon/core/round.h"
#include "daemon/core/waiter.h"

/* A few milliseconds of work. It decides which waits a command ends, so journals depend on it. */
enum {
    MEMBERS_PER_STEP = 1024
};

size_t job_work_budget(const struct job *job)
{
    return job->work_spent_ms == job->core->now_ms ? MEMBERS_PER_STEP - job->work_spent
                                                   : MEMBERS_PER_STEP;
}

void job_spend_work(struct job *job, size_t members)
{
    job->work_spent = MIN(MEMBERS_PER_STEP - job_work_budget(job) + members, MEMBERS_PER_STEP);
    job->work_spent_ms = job->core->now_ms;
}

/* Returns the cost. Ending one wait in a group ends them all. */
static size_t abort_wait(struct job *job, struct waiter *waiter)
{
    struct group *group = waiter->member ? waiter->member->group : NULL;
    size_t members = group ? group->member_count : 1;

    if (group && group->failure == RDZV_OK)
        group_fail_quietly(group, RDZV_ERR_ABORTED, job->abort_message);
    else if (group && waiter->op == RDZV_OP_SHRINK)
        round_end(group, RDZV_ERR_ABORTED, job->abort_message);
    else
        waiter_answer(waiter, RDZV_ERR_ABORTED, job->abort_message);
    return members;
}

static void abort_waits(struct job *job, size_t most)
{
    for (size_t members = 0; !TAILQ_EMPTY(&job->waiters) && members < most;)
        members += abort_wait(job, TAILQ_FIRST(&job->waiters));
}

enum rdzv_status run_abort_waits(struct call *call)
{
    if (!call->job || !call->job->aborted)
        return rdzv_fail(RDZV_ERR_INVALID, "the client's job has not been aborted");
    abort_waits(call->job, MEMBERS_PER_STEP);
    return RDZV_OK;
}

static void abort_groups(struct job *job, size_t most)
{
    for (size_t members = 0; job->next_to_abort && members < most;) {
        struct group *group = job->next_to_abort;

        /* The cursor moves first, since a forming group is freed. */
        job->next_to_abort = TAILQ_NEXT(group, in_job);
        members += group->member_count;
        if (group->failure == RDZV_OK)
            group_fail_quietly(group, RDZV_ERR_ABORTED, job->abort_message);
        else
            round_end(group, RDZV_ERR_ABORTED, job->abort_message); /* A shrink. */
    }
}

/* Waits go first, and no new one can begin, so failing a group afterwards answers nobody. */
static void on_abort_timer(struct timer *timer)
{
    struct job *job = container_of(timer, struct job, abort_timer);
    const struct waiter *waiter = TAILQ_FIRST(&job->waiters);

    if (waiter)
        command_run(job->core, waiter->client,
                    &(struct rdzv_wire_request){.op = COMMAND_ABORT_WAITS});
    else
        abort_groups(job, MEMBERS_PER_STEP);
    if (waiter || job->next_to_abort)
        timer_set(&job->core->timers, timer, job->core->now_ms + 1);
}

void job_continue_abort(struct job *job)
{
    job->next_to_abort = TAILQ_FIRST(&job->groups);
    job->abort_timer.fire = on_abort_timer;
    timer_set(&job->core->timers, &job->abort_timer, job->core->now_ms + 1);
}

void begin_abort(struct job *job)
{
    job_continue_abort(job);
    /* Format 1 went group by group, and the order gives the answers their serials. */
    if (job->core->replay_version == 1) {
        abort_groups(job, SIZE_MAX);
        abort_waits(job, SIZE_MAX);
    }
    abort_waits(job, MEMBERS_PER_STEP);
    if (TAILQ_EMPTY(&job->waiters))
        abort_groups(job, MEMBERS_PER_STEP);
}

void discard_groups(struct job *job)
{
    struct client *client;

    while (!TAILQ_EMPTY(&job->waiters))
        waiter_drop(TAILQ_FIRST(&job->waiters));
    table_abandon(&job->forming_groups);
    LIST_FOREACH (client, &job->clients, in_job) {
        TAILQ_INIT(&client->members);
        client->next_to_check = NULL;
    }
    if (!TAILQ_EMPTY(&job->groups)) {
        TAILQ_NEXT(TAILQ_LAST(&job->groups, group_list), in_job) = job->core->discarded_groups;
        job->core->discarded_groups = TAILQ_FIRST(&job->groups);
        TAILQ_INIT(&job->groups);
    }
    job->next_to_abort = NULL;
    timer_stop(&job->core->timers, &job->abort_timer);
}

bool teardown_free_some(struct core *core)
{
    for (size_t members = 0; core->discarded_groups && members < MEMBERS_PER_STEP;) {
        struct group *group = core->discarded_groups;

        members += group->member_count;
        core->discarded_groups = TAILQ_NEXT(group, in_job);
        group_free_discarded(core, group);
    }
    return !core->discarded_groups;
}
