/* SPDX-License-Identifier: MIT */
/* Creates and finds jobs, and keeps their settings, ports and idle times. */
#include "daemon/core/job.h"

#include "common/clock.h"
#include "common/error.h"
#include "daemon/core/owner.h"

#define DAY_MS (UINT64_C(24) * 3600 * 1000)

/* Jobs are created on first use, so empty ones must expire even if no ttl is set. */
#define EMPTY_JOB_TTL_MS DAY_MS

uint64_t job_end_ms(const struct job *job)
{
    return job->idle_since_ms == RDZV_NEVER ? RDZV_NEVER
                                            : rdzv_after(job->idle_since_ms, job_ttl_ms(job));
}

/* The holders may have clients already, since a snapshot stores admin clients before jobs. */
static void adopt_token_holders(struct job *job, struct owner *holders)
{
    job->token_holders = holders;
    holders->jobs++;
    holders->job = job;
    holders->parent = job->owner;
    if (job->owner)
        job->owner->clients += holders->admin_clients;
    account_move(holders->account, job->account);
}

struct job *job_new(struct core *core, struct job *parent, struct rdzv_bytes name,
                    const struct job_options *options, uint64_t number)
{
    struct owner *owner = options->has_owner ? owner_obtain(core, options->owner) : NULL;

    if (options->has_owner && !owner)
        return NULL;

    struct account *above = parent ? parent->account : owner ? owner->account : core->memory;
    struct account *account = account_new(above, "max-job-memory", &core->settings->max_job_memory);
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
        .ttl_timer.fire = core->timer_handlers->job_ttl,
        .abort_timer.fire = core->timer_handlers->job_abort,
        .parent = parent,
        .account = account,
        .owner = owner,
        .keys = keys,
    };
    if (owner)
        owner->jobs++;
    adopt_token_holders(job, holders);
    memcpy(job->name, name.data, name.size);
    TAILQ_INIT(&job->children);
    TAILQ_INIT(&job->family_clients);
    TAILQ_INIT(&job->waiters);
    TAILQ_INIT(&job->groups);
    TAILQ_INIT(&job->launches);
    torch_runs_init(&job->torch_runs);
    table_insert(&core->jobs, &job->by_name, siphash(&core->secret, name));
    job_update_ttl(job);
    if (parent) {
        TAILQ_INSERT_HEAD(&parent->children, job, in_parent);
        parent->child_count++;
        job_update_ttl(parent);
    }
    return job;
}

enum rdzv_status job_create(struct core *core, struct job *parent, struct rdzv_bytes name,
                            const struct job_options *options, uint32_t salt, struct job **out)
{
    enum rdzv_status status = rdzv_check_job_name(name);

    if (status == RDZV_OK)
        status = account_admit(parent ? parent->account : core->memory, sizeof(struct job));
    if (status != RDZV_OK)
        return status;
    *out = job_new(core, parent, name, options, core_next_number(core) ^ (uint64_t)salt << 32);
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

/* Each number has one spelling. Nine digits leave the parent room to count on from any of them. */
bool job_split_child_name(struct rdzv_bytes name, struct rdzv_bytes *parent, uint64_t *number)
{
    const char *text = name.data;
    const char *dot = name.size > 0 ? memrchr(text, '.', name.size) : NULL;
    size_t digits = dot ? name.size - (size_t)(dot + 1 - text) : 0;

    if (digits == 0 || digits > 9 || (digits > 1 && dot[1] == '0'))
        return false;
    *parent = rdzv_mem(text, (size_t)(dot - text));
    *number = 0;
    for (size_t i = 1; i <= digits; i++) {
        if (dot[i] < '0' || dot[i] > '9')
            return false;
        *number = *number * 10 + (uint64_t)(dot[i] - '0');
    }
    return true;
}

size_t job_count_connected(const struct job *job)
{
    const struct job *each;
    size_t count = 0;

    JOB_AND_CHILDREN_FOREACH (each, job)
        count += each->connected_clients;
    return count;
}

void job_count_client(struct job *job, int change)
{
    job->client_count += (size_t)change;
    if (job->parent)
        job->parent->client_count += (size_t)change;
    if (job->owner)
        job->owner->clients += (size_t)change;
    job_update_ttl(job);
}

enum rdzv_status job_check_client_limit(const struct job *job)
{
    enum rdzv_status status =
        check_limit("the number of the job's clients", job_head(job)->client_count + 1,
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

/* A family with no owner gets an ID from its random instance, in a range that users hardly have. */
uint32_t job_port_holder(const struct job *job)
{
    if (job->options.has_owner)
        return job->options.owner;
    return (uint32_t)job_head(job)->instance | UINT32_C(1) << 31;
}

void job_log_suppressed_failures(const struct job *job, unsigned long count)
{
    if (count > 0)
        log_line(job->core->logger, RDZV_LOG_WARNING, "job %s: %lu more failures were not logged",
                 job->name, count);
}

bool job_may_warn(struct job *job)
{
    unsigned long suppressed;

    if (job->core->settings->omits_job_failures ||
        !log_limit_admits(&job_head(job)->failure_log, job->core->now_ms, &suppressed))
        return false;
    job_log_suppressed_failures(job, suppressed);
    return true;
}

void job_log_failure(struct job *job, const struct blob *message)
{
    job->core->counters.failures++;
    if (job_may_warn(job))
        log_line(job->core->logger, RDZV_LOG_WARNING, "job %s: %s", job->name, blob_text(message));
}

void job_set_idle_since(struct job *job, uint64_t since_ms)
{
    bool may_end = since_ms != RDZV_NEVER && !job_is_default(job);

    job->idle_since_ms = since_ms;
    timer_set(&job->core->timers, &job->ttl_timer,
              may_end ? MIN(job_end_ms(job), job->core->now_ms + DAY_MS) : RDZV_NEVER);
}

void job_update_ttl(struct job *job)
{
    bool is_idle = LIST_EMPTY(&job->clients) && TAILQ_EMPTY(&job->children);

    job_set_idle_since(job, is_idle ? job->core->now_ms : RDZV_NEVER);
}

bool job_is_default(const struct job *job)
{
    return strcmp(job->name, DEFAULT_JOB) == 0;
}

uint64_t job_configured_ttl_ms(const struct job *job)
{
    if (job_is_default(job))
        return RDZV_NEVER;
    return job->options.ttl_ms ? job->options.ttl_ms : job->core->settings->job_ttl_ms;
}

/* If such a job expired, its next client would silently create it again without this state. */
static bool has_something_to_lose(const struct job *job)
{
    return job->keys->entries.count > 0 || job->aborted || job->options.peer_timeout_ms ||
           job->options.resume_grace_ms;
}

uint64_t job_ttl_ms(const struct job *job)
{
    uint64_t configured_ms = job_configured_ttl_ms(job);

    if (configured_ms)
        return configured_ms;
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
