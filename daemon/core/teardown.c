/* SPDX-License-Identifier: MIT */
/*
 * Aborts and ends jobs, and ends clients, in steps. A step that answers waits is a command, and so
 * is journalled. Other steps are not, so no result may depend on their progress: a group of an
 * aborted job can fail in only one way, and a discarded group cannot be found.
 */
#include "daemon/core/teardown.h"

#include "common/error.h"
#include "daemon/core/elastic.h"
#include "daemon/core/group_failure.h"
#include "daemon/core/job.h"
#include "daemon/core/launch.h"
#include "daemon/core/liveness.h"
#include "daemon/core/lost_processes.h"
#include "daemon/core/owner.h"
#include "daemon/core/round.h"
#include "daemon/core/waiter.h"

/* About a millisecond of work each. */
enum {
    FREES_PER_STEP = 2048,
    LAZY_FREE_UNITS_PER_STEP = 8192
};

size_t job_work_budget(const struct job *job)
{
    const struct job *head = job_head(job);

    return head->work_spent_ms == job->core->now_ms ? MEMBERS_PER_STEP - head->work_spent
                                                    : MEMBERS_PER_STEP;
}

void job_spend_work(struct job *job, size_t members)
{
    struct job *head = job_head(job);

    head->work_spent = MIN(MEMBERS_PER_STEP - job_work_budget(job) + members, MEMBERS_PER_STEP);
    head->work_spent_ms = job->core->now_ms;
}

void client_free(struct client *client)
{
    struct core *core = client->core;
    struct owner *owner = client->owner;

    client_close_link(client);
    members_abandon(client, SIZE_MAX);
    while (!TAILQ_EMPTY(&client->waiters))
        waiter_drop(TAILQ_FIRST(&client->waiters));
    client_acknowledge(client, UINT64_MAX);

    timer_stop(&core->timers, &client->liveness_timer);
    if (client->has_torch_keys)
        torch_runs_leave_all(client);
    if (!client->is_sessionless)
        table_remove(&core->clients, &client->by_id);
    LIST_REMOVE(client, in_job);
    if (client->job) {
        reports_forget(client);
        TAILQ_REMOVE(&job_head(client->job)->family_clients, client, in_family);
        job_count_client(client->job, -1);
    }
    blob_unref(client->host);
    account_free(client);
    if (owner)
        owner->admin_clients--;
    if (owner && owner->parent)
        owner->parent->clients--;
    owner_prune(core, owner);
}

void client_end(struct client *client, size_t most)
{
    struct waiter *next;

    client_close_link(client);
    if (!TAILQ_EMPTY(&client->members))
        job_spend_work(client->job, members_abandon(client, most ? most : SIZE_MAX));
    if (TAILQ_EMPTY(&client->members)) {
        client_free(client);
        return;
    }
    /* Drop its waits for keys now, so that an ending client pops no item. */
    for (struct waiter *waiter = TAILQ_FIRST(&client->waiters); waiter && !client->is_ending;
         waiter = next) {
        next = TAILQ_NEXT(waiter, in_client);
        if (waiter_is_for_keys(waiter))
            waiter_drop(waiter);
    }
    client->is_ending = true;
    liveness_schedule(client);
}

/* PyTorch's protocol has no error reply, so its clients are disconnected. A relay is told why. */
static void close_torch_clients(struct job *job, struct blob *message)
{
    struct client *next;

    for (struct client *client = LIST_FIRST(&job->clients); client; client = next) {
        next = LIST_NEXT(client, in_job);
        if (client_is_torch_session(client))
            client_expel(client, RDZV_ERR_ABORTED, message);
        if (client->has_torch_keys)
            client_free(client);
    }
    torch_runs_clear(&job->torch_runs);
}

/* Returns how many members it touched. Ending one rank's wait ends those of its whole group. */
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

void job_abort_waits(struct job *job, size_t most)
{
    for (size_t members = 0; !TAILQ_EMPTY(&job->waiters) && members < most;)
        members += abort_wait(job, TAILQ_FIRST(&job->waiters));
}

void job_abort_groups(struct job *job, size_t most)
{
    for (size_t members = 0; job->next_to_abort && members < most;) {
        struct group *group = job->next_to_abort;

        /* The cursor moves first, since a forming group is freed. */
        job->next_to_abort = TAILQ_NEXT(group, in_job);
        members += group->member_count;
        if (group->failure == RDZV_OK)
            group_fail_quietly(group, RDZV_ERR_ABORTED, job->abort_message);
        else
            round_end(group, RDZV_ERR_ABORTED, job->abort_message); /* Ends any shrink. */
    }
}

void job_continue_abort(struct job *job)
{
    job->next_to_abort = TAILQ_FIRST(&job->groups);
    timer_set(&job->core->timers, &job->abort_timer, job->core->now_ms + 1);
}

static void begin_abort(struct job *job, struct blob *message)
{
    job->aborted = true;
    job->abort_message = blob_ref(message);
    close_torch_clients(job, message);
    job_continue_abort(job);
}

void job_abort(struct job *job, struct blob *message)
{
    struct job *child;

    /* The children leave even their first steps to their timers, since they may be many. */
    TAILQ_FOREACH (child, &job->children, in_parent) {
        if (!child->aborted)
            begin_abort(child, message);
    }
    if (job->aborted)
        return;
    log_line(job->core->logger, RDZV_LOG_WARNING, "%s", blob_text(message));
    begin_abort(job, message);
    /* Journal format 1 aborted group by group, and the order decides the replies' serials. */
    if (job->core->replay_version == 1) {
        job_abort_groups(job, SIZE_MAX);
        job_abort_waits(job, SIZE_MAX);
    }
    job_abort_waits(job, MEMBERS_PER_STEP);
    if (TAILQ_EMPTY(&job->waiters))
        job_abort_groups(job, MEMBERS_PER_STEP);
}

/* Drops the job's waits and queues its groups for freeing, without sending any reply or event. */
static void discard_groups(struct job *job)
{
    struct client *client;

    while (!TAILQ_EMPTY(&job->waiters))
        waiter_drop(TAILQ_FIRST(&job->waiters));
    table_abandon(&job->forming_groups);
    elastic_discard_all(job);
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

static void clear_job(struct job *job, const char *cause)
{
    struct blob *message = blob_printf(job->account, "job %s ended: %s", job->name, cause);
    struct client *client;

    close_torch_clients(job, message);
    LIST_FOREACH (client, &job->clients, in_job)
        client_expel(client, RDZV_ERR_ABORTED, message);
    /* Groups go first, so that freeing the clients does not count as the loss of their ranks. */
    discard_groups(job);
    while (!LIST_EMPTY(&job->clients))
        client_free(LIST_FIRST(&job->clients));
    blob_unref(message);

    SLIST_INSERT_HEAD(&job->core->discarded, job->keys, discarded);
    lost_processes_clear(job);
    blob_unref(job->abort_message);
    blob_unref(job->report_at_abort);
    blob_unref(job->last_failure);
    job->abort_message = job->report_at_abort = job->last_failure = NULL;
    job->aborted = false;
    launch_report_free(job->last_outcome);
    job->last_outcome = NULL;
}

/* Admin clients that use the job's token end with it, or no quota would cover their memory. */
static void expel_token_holders(struct job *job, const char *cause)
{
    struct owner *holders = job->token_holders;
    struct blob *message = blob_printf(job->account, "job %s ended: %s", job->name, cause);
    struct client *next;

    for (struct client *client = LIST_FIRST(&job->core->admin_clients);
         client && holders->admin_clients > 0; client = next) {
        next = LIST_NEXT(client, in_job);
        if (client->owner == holders) {
            client_expel(client, RDZV_ERR_ABORTED, message);
            client_free(client);
        }
    }
    blob_unref(message);
    holders->jobs--;
    owner_prune(job->core, holders);
}

static void free_childless(struct job *job, const char *cause)
{
    struct core *core = job->core;
    struct account *account = job->account;
    struct owner *owner = job->owner;

    job_log_suppressed_failures(job, job->failure_log.suppressed);
    log_line(core->logger, RDZV_LOG_INFO, "job %s: ended: %s", job->name, cause);
    job_set_port(job, 0, NULL);
    clear_job(job, cause);
    expel_token_holders(job, cause);
    torch_reply_cache_drop(job);
    history_detach(job);
    timer_stop(&core->timers, &job->ttl_timer);
    table_remove(&core->jobs, &job->by_name);
    if (job->parent) {
        TAILQ_REMOVE(&job->parent->children, job, in_parent);
        job->parent->child_count--;
        job_update_ttl(job->parent);
    }
    account_free(job);
    account_close(account);
    if (owner)
        owner->jobs--;
    owner_prune(core, owner);
}

/* A family has no more clients than one job may have, and its keys and groups go in steps. */
static void free_children(struct job *job, const char *cause)
{
    struct job *next;

    for (struct job *child = TAILQ_FIRST(&job->children); child; child = next) {
        next = TAILQ_NEXT(child, in_parent);
        free_childless(child, cause);
    }
}

void job_free(struct job *job, const char *cause)
{
    free_children(job, "its parent ended");
    free_childless(job, cause);
}

enum rdzv_status job_reset(struct job *job)
{
    struct keyspace *keys = keyspace_new(job->account, &job->core->secret);
    const struct launch *launch;

    if (!keys)
        return rdzv_fail_nomem("a key space in the daemon");
    free_children(job, "its parent was reset");
    /* The job goes on, so its launchers are not told that it has ended, and register again. */
    TAILQ_FOREACH (launch, &job->launches, in_job)
        client_expel(launch->client, RDZV_ERR_EXPIRED, NULL);
    clear_job(job, "it was reset");
    job->keys = keys;
    job_update_ttl(job);
    log_line(job->core->logger, RDZV_LOG_INFO, "job %s: reset", job->name);
    return RDZV_OK;
}

/* True once no discarded group is left. */
static bool free_some_groups(struct core *core)
{
    for (size_t members = 0; core->discarded_groups && members < MEMBERS_PER_STEP;) {
        struct group *group = core->discarded_groups;

        members += group->member_count;
        core->discarded_groups = TAILQ_NEXT(group, in_job);
        group_free_discarded(core, group);
    }
    return !core->discarded_groups;
}

static void run_lazy_frees(struct core *core)
{
    struct lazy_free *lazy_free;

    for (size_t budget = LAZY_FREE_UNITS_PER_STEP;
         budget > 0 && (lazy_free = SLIST_FIRST(&core->lazy_frees));) {
        size_t units = MIN(budget, lazy_free->left);

        budget -= units;
        lazy_free->left -= units;
        if (lazy_free->left == 0)
            SLIST_REMOVE_HEAD(&core->lazy_frees, in_core);
        lazy_free->work(lazy_free, units);
    }
}

bool teardown_free_some(struct core *core)
{
    struct keyspace *keyspace = SLIST_FIRST(&core->discarded);

    run_lazy_frees(core);
    if (!SLIST_EMPTY(&core->lazy_frees) || !free_some_groups(core))
        return false;
    if (keyspace && keyspace_clear_some(keyspace, FREES_PER_STEP)) {
        SLIST_REMOVE_HEAD(&core->discarded, discarded);
        account_free(keyspace);
    }
    return SLIST_EMPTY(&core->discarded);
}
