/* SPDX-License-Identifier: MIT */
/* Turns the timers of the model into commands. */
#include "daemon/commands/expire.h"

#include "daemon/base/pages.h"
#include "daemon/commands/dispatch.h"
#include "daemon/core/elastic_decision.h"
#include "daemon/core/group_failure.h"
#include "daemon/core/job.h"
#include "daemon/core/liveness.h"
#include "daemon/core/teardown.h"
#include "daemon/core/waiter.h"

enum {
    TIMERS_PER_STEP = 1024, /* About a millisecond of work. */
    CANDIDATE_RECHECK_MS = 20
};

/* A reload may change the ttl, so the timer fires at least daily and the deadline is recomputed. */
static void on_ttl(struct timer *timer)
{
    struct job *job = container_of(timer, struct job, ttl_timer);
    char name[sizeof(job->name)]; /* The request outlives the job. */

    if (job_end_ms(job) > job->core->now_ms) {
        job_set_idle_since(job, job->idle_since_ms);
        return;
    }
    memcpy(name, job->name, sizeof(name));
    command_run(job->core, NULL,
                &(struct rdzv_wire_request){.op = COMMAND_EXPIRE_JOB, .key = rdzv_str(name)});
}

/* Waits are aborted first and no new one can begin, so failing the groups later answers nobody. */
static void on_abort_timer(struct timer *timer)
{
    struct job *job = container_of(timer, struct job, abort_timer);
    const struct waiter *waiter = TAILQ_FIRST(&job->waiters);

    /* Children that are aborted together take turns, one step in each millisecond. */
    if (job->parent && job_work_budget(job) == 0) {
        timer_set(&job->core->timers, timer, job->core->now_ms + 1);
        return;
    }
    if (job->parent && (waiter || job->next_to_abort))
        job_spend_work(job, MEMBERS_PER_STEP);
    if (waiter)
        command_run(job->core, waiter->client,
                    &(struct rdzv_wire_request){.op = COMMAND_ABORT_WAITS});
    else
        job_abort_groups(job, MEMBERS_PER_STEP);
    if (waiter || job->next_to_abort)
        timer_set(&job->core->timers, timer, job->core->now_ms + 1);
}

static bool is_overdue(const struct member *member)
{
    return member->state == MEMBER_PRESENT &&
           liveness_member_deadline(member) <= member->client->core->now_ms;
}

/*
 * Works in steps, since a client may have very many members. The oldest member goes first: it is in
 * the group that the user created, so the failure names a rank that the user knows.
 */
static void lose_overdue_members(struct client *client)
{
    while (client->next_to_check && job_work_budget(client->job) > 0) {
        const struct member *member = client->next_to_check;

        client->next_to_check = TAILQ_NEXT(member, in_client);
        job_spend_work(client->job, is_overdue(member) ? member_removal_cost(member) : 1);
        if (is_overdue(member))
            command_run(client->core, client,
                        &(struct rdzv_wire_request){.op = COMMAND_LOSE_MEMBER,
                                                    .group = member->handle,
                                                    .number = client->closed_by_peer});
    }
    if (client->next_to_check)
        timer_set(&client->core->timers, &client->liveness_timer, client->core->now_ms + 1);
    else
        liveness_schedule(client);
}

/* Declares the client's overdue ranks lost, or expires a client that has no rank present. */
static void on_liveness_timer(struct timer *timer)
{
    struct client *client = container_of(timer, struct client, liveness_timer);
    struct core *core = client->core;

    if (!client->is_ending && !client->next_to_check) {
        uint64_t due_ms = liveness_client_deadline(client);
        uint64_t later_ms = due_ms > core->now_ms ? due_ms : 0;

        if (!later_ms && core->host->postpone_loss)
            later_ms = core->host->postpone_loss(core->host, client, due_ms);
        if (later_ms) {
            timer_set(&core->timers, timer, later_ms);
            return;
        }
        TAILQ_FOREACH (client->next_to_check, &client->members, in_client) {
            if (client->next_to_check->state == MEMBER_PRESENT)
                break;
        }
    }
    if (client->next_to_check)
        lose_overdue_members(client);
    else
        command_run(core, client, &(struct rdzv_wire_request){.op = COMMAND_EXPIRE_CLIENT});
}

static void on_timeout(struct timer *timer)
{
    struct waiter *waiter = container_of(timer, struct waiter, timer);
    struct core *core = waiter->client->core;
    uint64_t later_ms = 0;

    waiter->overdue_ms = MIN(waiter->overdue_ms, core->now_ms);
    /* Never postpone a pop: its client may give up meanwhile, and a popped item would be lost. */
    if (waiter->op != RDZV_OP_POP_WAIT && core->host->postpone_timeout)
        later_ms =
            core->host->postpone_timeout(core->host, waiter->client->job, waiter->overdue_ms);
    if (later_ms)
        timer_set(&core->timers, timer, later_ms);
    else
        command_run(
            core, waiter->client,
            &(struct rdzv_wire_request){.op = COMMAND_TIME_OUT, .number = (int64_t)waiter->id});
}

/*
 * A generation with a dead member would fail at once, so a candidate that has hung up must first
 * come back or be lost. The journal holds only the decision, and so needs no state of connections.
 */
static void on_elastic_due(struct timer *timer)
{
    struct elastic *elastic = container_of(timer, struct elastic, timer);
    struct core *core = elastic->job->core;
    const struct member *first = TAILQ_FIRST(&elastic->candidates)->members[0];
    uint64_t later_ms = 0;

    if (elastic->job->aborted)
        return;
    if (elastic->phase != ELASTIC_READY && core->host->postpone_timeout)
        later_ms = core->host->postpone_timeout(core->host, elastic->job, elastic->due_ms);
    if (elastic->phase != ELASTIC_TOO_FEW && elastic_has_doubtful_candidate(elastic))
        later_ms = core->now_ms + CANDIDATE_RECHECK_MS;
    if (later_ms)
        timer_set(&core->timers, timer, later_ms);
    else
        command_run(
            core, first->client,
            &(struct rdzv_wire_request){.op = COMMAND_DECIDE_ELASTIC, .group = first->handle});
}

const struct timer_handlers expire_handlers = {
    .job_ttl = on_ttl,
    .job_abort = on_abort_timer,
    .client_liveness = on_liveness_timer,
    .wait_timeout = on_timeout,
    .elastic_due = on_elastic_due,
};

uint64_t core_expire(struct core *core)
{
    for (int i = 0; i < TIMERS_PER_STEP && timers_fire_one(&core->timers, core->now_ms); i++)
        continue;

    bool has_freed_all = teardown_free_some(core);
    bool trims_more = pages_trim(account_pages(core->memory), core->now_ms);
    return has_freed_all && !trims_more ? timers_next(&core->timers) : core->now_ms;
}
