/* SPDX-License-Identifier: MIT */
/* A job's life, from creation through abort and reset to its end. */
#include "daemon/core/job.h"

#include "common/clock.h"
#include "common/error.h"
#include "daemon/commands/command.h"
#include "daemon/core/client.h"
#include "daemon/core/lost_processes.h"
#include "daemon/core/owner.h"
#include "daemon/core/teardown.h"
#include "daemon/core/torch_client.h"

#define DAY_MS (UINT64_C(24) * 3600 * 1000)

/* Jobs come into being on first use, so the empty ones must go again unasked. */
#define EMPTY_JOB_TTL_MS DAY_MS

static uint64_t end_of(const struct job *job)
{
    return job->idle_since_ms == RDZV_NEVER ? RDZV_NEVER
                                            : rdzv_after(job->idle_since_ms, job_ttl_ms(job));
}

/* A reload may change the ttl, so the timer only says when to look, which is at least daily. */
static void on_ttl(struct timer *timer)
{
    struct job *job = container_of(timer, struct job, ttl_timer);
    char name[sizeof(job->name)]; /* The request outlives the job. */

    if (end_of(job) > job->core->now_ms) {
        job_set_idle_since(job, job->idle_since_ms);
        return;
    }
    memcpy(name, job->name, sizeof(name));
    command_run(job->core, NULL,
                &(struct rdzv_wire_request){.op = COMMAND_EXPIRE_JOB, .key = rdzv_str(name)});
}

/* They may have clients already, since a snapshot has those before the jobs. */
static void adopt_token_holders(struct job *job, struct owner *holders)
{
    job->token_holders = holders;
    holders->jobs++;
    holders->parent = job->owner;
    if (job->owner)
        job->owner->clients += holders->admin_clients;
    account_move(holders->account, job->account);
}

/* What they held would otherwise count against nobody. */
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

struct job *job_new(struct core *core, struct rdzv_bytes name, const struct job_options *options,
                    uint64_t number)
{
    struct owner *owner = options->has_owner ? owner_obtain(core, options->owner) : NULL;

    if (options->has_owner && !owner)
        return NULL;

    struct account *account = account_new(owner ? owner->account : core->memory, "max-job-memory",
                                          &core->settings->max_job_memory);
    struct job *job = account ? account_alloc(account, sizeof(*job)) : NULL;
    struct owner *holders = job ? owner_obtain(core, core_instance_of(core, number)) : NULL;
    struct keyspace *keys = holders ? keyspace_new(account, &core->secret) : NULL;

    if (!keys) {
        owner_prune(core, holders);
        account_free(job);
        account_close(account);
        owner_prune(core, owner);
        return NULL;
    }
    *job = (struct job){
        .core = core,
        .number = number,
        .instance = core_instance_of(core, number),
        .options = *options,
        .created_ms = core->now_ms,
        .ttl_timer.fire = on_ttl,
        .account = account,
        .owner = owner,
        .keys = keys,
    };
    if (owner)
        owner->jobs++;
    adopt_token_holders(job, holders);
    memcpy(job->name, name.data, name.size);
    TAILQ_INIT(&job->waiters);
    TAILQ_INIT(&job->groups);
    torch_runs_init(&job->torch_runs);
    table_insert(&core->jobs, &job->by_name, siphash(&core->secret, name));
    job_update_ttl(job);
    return job;
}

enum rdzv_status job_create(struct core *core, struct rdzv_bytes name,
                            const struct job_options *options, uint32_t salt, struct job **out)
{
    enum rdzv_status status = rdzv_check_job_name(name);

    if (status == RDZV_OK)
        status = account_admit(core->memory, sizeof(struct job));
    if (status != RDZV_OK)
        return status;
    *out = job_new(core, name, options, core_next_number(core) ^ (uint64_t)salt << 32);
    if (!*out)
        return rdzv_fail_nomem("a job in the daemon");
    core->counters.jobs_created++;
    if (options->has_owner)
        log_line(core->logger, RDZV_LOG_INFO, "job %s: created for user %u", (*out)->name,
                 options->owner);
    else
        log_line(core->logger, RDZV_LOG_INFO, "job %s: created", (*out)->name);
    return RDZV_OK;
}

struct job *job_find(struct core *core, struct rdzv_bytes name)
{
    struct table_link *link;

    TABLE_FOREACH_MATCH (link, &core->jobs, siphash(&core->secret, name)) {
        struct job *job = container_of(link, struct job, by_name);

        if (rdzv_bytes_equal(rdzv_str(job->name), name))
            return job;
    }
    return NULL;
}

enum rdzv_status job_check_client_limit(const struct job *job)
{
    enum rdzv_status status = check_limit("the number of the job's clients", job->client_count + 1,
                                          "max-job-clients", job->core->settings->max_job_clients);

    return status == RDZV_OK ? owner_check_client_limit(job->core, job->owner) : status;
}

void job_set_port(struct job *job, uint16_t port, struct blob *sources)
{
    if (port == 0 && job->torch_port && job->core->host->close_port)
        job->core->host->close_port(job->core->host, job);
    if (job->owner)
        job->owner->ports += (size_t)(port != 0) - (job->torch_port != 0);
    blob_unref(job->torch_sources);
    job->torch_sources = blob_ref(sources);
    job->torch_port = port;
}

void job_abort(struct job *job, struct blob *message)
{
    job->aborted = true;
    job->abort_message = blob_ref(message);
    log_line(job->core->logger, RDZV_LOG_WARNING, "%s", blob_text(message));
    torch_close_clients(job);
    begin_abort(job);
}

static void empty(struct job *job, const char *cause)
{
    struct blob *message = blob_printf(job->account, "job %s ended: %s", job->name, cause);
    struct client *client;

    torch_close_clients(job);
    LIST_FOREACH (client, &job->clients, in_job)
        client_expel(client, RDZV_ERR_ABORTED, message);
    /* First, so that freeing the clients is not taken for the loss of their ranks. */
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
}

enum rdzv_status job_reset(struct job *job)
{
    struct keyspace *keys = keyspace_new(job->account, &job->core->secret);

    if (!keys)
        return rdzv_fail_nomem("a key space in the daemon");
    empty(job, "it was reset");
    job->keys = keys;
    job_update_ttl(job);
    log_line(job->core->logger, RDZV_LOG_INFO, "job %s: reset", job->name);
    return RDZV_OK;
}

static void log_suppressed_failures(const struct job *job, unsigned long count)
{
    if (count > 0)
        log_line(job->core->logger, RDZV_LOG_WARNING, "job %s: %lu more failures were not logged",
                 job->name, count);
}

void job_free(struct job *job, const char *cause)
{
    struct core *core = job->core;
    struct account *account = job->account;
    struct owner *owner = job->owner;

    log_suppressed_failures(job, job->failure_log.suppressed);
    log_line(core->logger, RDZV_LOG_INFO, "job %s: ended: %s", job->name, cause);
    job_set_port(job, 0, NULL);
    empty(job, cause);
    expel_token_holders(job, cause);
    torch_reply_cache_drop(job);
    timer_stop(&core->timers, &job->ttl_timer);
    table_remove(&core->jobs, &job->by_name);
    account_free(job);
    account_close(account);
    if (owner)
        owner->jobs--;
    owner_prune(core, owner);
}

void job_log_failure(struct job *job, const struct blob *message)
{
    unsigned long suppressed;

    job->core->counters.failures++;
    if (job->core->settings->omits_job_failures ||
        !log_limit_admits(&job->failure_log, job->core->now_ms, &suppressed))
        return;
    log_suppressed_failures(job, suppressed);
    log_line(job->core->logger, RDZV_LOG_WARNING, "job %s: %s", job->name, blob_text(message));
}

void job_set_idle_since(struct job *job, uint64_t since_ms)
{
    bool may_end = since_ms != RDZV_NEVER && !job_is_default(job);

    job->idle_since_ms = since_ms;
    timer_set(&job->core->timers, &job->ttl_timer,
              may_end ? MIN(end_of(job), job->core->now_ms + DAY_MS) : RDZV_NEVER);
}

void job_update_ttl(struct job *job)
{
    job_set_idle_since(job, LIST_EMPTY(&job->clients) ? job->core->now_ms : RDZV_NEVER);
}

bool job_is_default(const struct job *job)
{
    return strcmp(job->name, DEFAULT_JOB) == 0;
}

uint64_t job_given_ttl_ms(const struct job *job)
{
    if (job_is_default(job))
        return RDZV_NEVER;
    return job->options.ttl_ms ? job->options.ttl_ms : job->core->settings->job_ttl_ms;
}

/* The next client would make the job again without these, and nothing would tell it so. */
static bool has_something_to_lose(const struct job *job)
{
    return job->keys->entries.count > 0 || job->aborted || job->options.peer_timeout_ms ||
           job->options.resume_grace_ms;
}

uint64_t job_ttl_ms(const struct job *job)
{
    uint64_t given_ms = job_given_ttl_ms(job);

    if (given_ms)
        return given_ms;
    return has_something_to_lose(job) ? RDZV_NEVER : EMPTY_JOB_TTL_MS;
}

uint64_t job_peer_timeout_ms(const struct job *job)
{
    uint64_t own = job->options.peer_timeout_ms;

    return own ? own : job->core->settings->peer_timeout_ms;
}

uint64_t job_resume_grace_ms(const struct job *job)
{
    uint64_t own = job->options.resume_grace_ms;

    return own ? own : job->core->settings->resume_grace_ms;
}
