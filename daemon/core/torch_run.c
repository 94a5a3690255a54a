/* SPDX-License-Identifier: MIT */
/* Makes, finds and frees runs and their members. */
#include "daemon/core/torch_run.h"

#include "common/clock.h"
#include "daemon/core/client.h"
#include "daemon/core/job.h"

/*
 * Idle runs are evicted, since a program may use a new prefix for each attempt. An evicted run
 * counts as ended.
 */
enum {
    IDLE_RUNS_MAX = 64
};

enum {
    RUNS_PER_CLIENT_MAX = 64
};

void torch_runs_init(struct torch_runs *runs)
{
    *runs = (struct torch_runs){.unnumbered_ended_at = RDZV_NEVER};
    TAILQ_INIT(&runs->idle);
}

static void add_idle(struct torch_runs *runs, struct torch_run *run)
{
    TAILQ_INSERT_TAIL(&runs->idle, run, in_idle);
    runs->idle_count++;
}

static void remove_idle(struct torch_runs *runs, struct torch_run *run)
{
    TAILQ_REMOVE(&runs->idle, run, in_idle);
    runs->idle_count--;
}

static void free_oldest_idle(struct torch_runs *runs)
{
    struct torch_run *run = TAILQ_FIRST(&runs->idle);

    remove_idle(runs, run);
    table_remove(&runs->by_prefix, &run->by_prefix);
    account_free(run);
}

void torch_runs_clear(struct torch_runs *runs)
{
    while (runs->idle_count > 0)
        free_oldest_idle(runs);
}

struct torch_run *torch_run_find(struct job *job, enum torch_run_kind kind,
                                 struct rdzv_bytes prefix)
{
    struct table_link *link;

    TABLE_FOREACH_MATCH (link, &job->torch_runs.by_prefix, siphash(&job->core->secret, prefix)) {
        struct torch_run *run = container_of(link, struct torch_run, by_prefix);

        if (torch_run_is(run, kind, prefix))
            return run;
    }
    return NULL;
}

/* A new run starts as ended, unless connections from a format 1 hand-over may be using its keys. */
static uint64_t initial_end(const struct job *job, const struct torch_run *run)
{
    const struct client *client;

    LIST_FOREACH (client, &job->clients, in_job) {
        if (client->is_sessionless && client->torch_number == 0)
            return run->replaces_members ? RDZV_NEVER : job->torch_runs.unnumbered_ended_at;
    }
    return 0;
}

struct torch_run *torch_run_new(struct job *job, enum torch_run_kind kind, struct rdzv_bytes prefix)
{
    struct torch_runs *runs = &job->torch_runs;
    struct torch_run *run = account_alloc(job->account, sizeof(*run) + prefix.size);

    if (!run)
        return NULL;
    *run = (struct torch_run){.kind = kind, .prefix_size = prefix.size};
    run->replaces_members = kind == TORCH_RUN_AGENTS || kind == TORCH_RUN_WORKER_COUNT;
    run->ended_at = initial_end(job, run);
    memcpy(run->prefix, prefix.data, prefix.size);
    if (runs->idle_count >= IDLE_RUNS_MAX)
        free_oldest_idle(runs);
    table_insert(&runs->by_prefix, &run->by_prefix, siphash(&job->core->secret, prefix));
    add_idle(runs, run);
    return run;
}

void torch_run_end(const struct job *job, struct torch_run *run)
{
    run->ended_at = MIN(run->ended_at, job->torch_runs.last_connection + 1);
}

struct torch_member *torch_member_new(struct torch_run *run, struct client *client)
{
    struct torch_member *member = account_alloc(client->account, sizeof(*member));

    if (!member)
        return NULL;
    *member = (struct torch_member){.run = run, .client = client};
    if (LIST_EMPTY(&run->members))
        remove_idle(&client->job->torch_runs, run);
    LIST_INSERT_HEAD(&run->members, member, in_run);
    LIST_INSERT_HEAD(&client->torch_members, member, in_client);
    run->live_members++;
    return member;
}

void torch_member_set_superseded(struct torch_member *member, bool is_superseded)
{
    member->run->live_members += (size_t)member->is_superseded - is_superseded;
    member->is_superseded = is_superseded;
}

void torch_member_leave(struct torch_member *member)
{
    struct torch_run *run = member->run;
    struct job *job = member->client->job;

    if (!member->is_superseded && (!run->replaces_members || run->live_members == 1))
        torch_run_end(job, run);
    torch_member_set_superseded(member, true);
    LIST_REMOVE(member, in_run);
    LIST_REMOVE(member, in_client);
    if (LIST_EMPTY(&run->members))
        add_idle(&job->torch_runs, run);
    account_free(member);
}

void torch_run_begin_next(struct torch_run *run)
{
    struct torch_member *member;

    LIST_FOREACH (member, &run->members, in_run)
        torch_member_set_superseded(member, true);
    run->epoch++;
    run->ended_at = RDZV_NEVER;
    run->is_clearing = true;
    run->cursor = 0;
}

struct torch_member *torch_member_find(const struct client *client, enum torch_run_kind kind,
                                       struct rdzv_bytes prefix)
{
    struct torch_member *member;

    LIST_FOREACH (member, &client->torch_members, in_client) {
        if (torch_run_is(member->run, kind, prefix))
            break;
    }
    return member;
}

/*
 * A program may use a new prefix for each attempt, so the runs of one client are bounded. At the
 * bound the client leaves a run in the middle, and stays in its oldest and its newest.
 */
struct torch_member *torch_run_join(struct torch_run *run, struct client *client)
{
    struct torch_member *member;
    struct torch_member *middle = NULL;
    size_t count = 0;

    LIST_FOREACH (member, &client->torch_members, in_client) {
        if (++count == RUNS_PER_CLIENT_MAX / 2)
            middle = member;
    }
    if (middle && count >= RUNS_PER_CLIENT_MAX)
        torch_member_leave(middle);
    return torch_member_new(run, client);
}

void torch_runs_leave_all(struct client *client)
{
    struct torch_runs *runs = &client->job->torch_runs;
    struct torch_member *next;

    for (struct torch_member *member = LIST_FIRST(&client->torch_members); member; member = next) {
        next = LIST_NEXT(member, in_client);
        torch_member_leave(member);
    }
    if (client->torch_number == 0)
        runs->unnumbered_ended_at = MIN(runs->unnumbered_ended_at, runs->last_connection + 1);
}
