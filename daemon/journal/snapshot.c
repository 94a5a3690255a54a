/* SPDX-License-Identifier: MIT */
/* Saves and loads jobs, their keys and their clients. */
#include "daemon/journal/snapshot.h"

#include "common/clock.h"
#include "daemon/core/owner.h"
#include "daemon/core/teardown.h"
#include "daemon/core/waiter.h"
#include "daemon/journal/snapshot_groups.h"
#include "daemon/journal/snapshot_history.h"
#include "daemon/journal/snapshot_launches.h"
#include "daemon/journal/snapshot_torch.h"

static void archive_core(struct archive *archive, struct core *core)
{
    ARCHIVE(archive, core->secret.words[0]);
    ARCHIVE(archive, core->secret.words[1]);
    ARCHIVE_UP_TO(archive, core->now_ms, INT64_MAX);
    ARCHIVE_UP_TO(archive, core->last_number, INT64_MAX);
}

static void load_core(struct snapshot_loader *loader)
{
    struct core *core = loader->core;
    struct job *job = job_find(core, rdzv_str(DEFAULT_JOB));

    /* The stored secret replaces the fresh core's, so redo everything derived from the secret. */
    table_remove(&core->jobs, &job->by_name);
    archive_core(loader->archive, core);
    table_insert(&core->jobs, &job->by_name, siphash(&core->secret, rdzv_str(job->name)));
    job->instance = core_instance_of(core, job->number);
    owner_rekey(core, job->token_holders, job->instance);
    core->instance = core_instance_of(core, 0);
    loader->started = true;
}

/* An object's "origin" is the fields that its constructor needs, and its "state" is the rest. */
static void archive_job_origin(struct archive *archive, struct rdzv_bytes *name, uint64_t *number,
                               struct job_options *options)
{
    archive_bytes(archive, name);
    ARCHIVE(archive, *number);
    ARCHIVE(archive, options->has_owner);
    ARCHIVE(archive, options->owner);
    ARCHIVE(archive, options->ttl_ms);
    ARCHIVE(archive, options->peer_timeout_ms);
    ARCHIVE(archive, options->resume_grace_ms);
}

/* Format 1 stores the job's expiry time instead. If job-ttl set that time, the ttl restarts. */
static uint64_t idle_since_in_format_1(const struct job *job, uint64_t end_ms)
{
    uint64_t ttl_ms = job->options.ttl_ms;

    return ttl_ms && end_ms != RDZV_NEVER && end_ms >= ttl_ms ? end_ms - ttl_ms : RDZV_NEVER;
}

static void archive_job_state(struct archive *archive, struct job *job)
{
    uint64_t idle_since_ms = job->idle_since_ms;
    uint16_t port = job->torch_port;
    struct blob *sources = archive->loading ? NULL : job->torch_sources;

    ARCHIVE(archive, job->created_ms);
    ARCHIVE(archive, idle_since_ms);
    ARCHIVE(archive, port);
    archive_blob(archive, &sources);
    ARCHIVE(archive, job->aborted);
    archive_blob(archive, &job->abort_message);
    archive_blob(archive, &job->report_at_abort);
    archive_blob(archive, &job->last_failure);
    ARCHIVE(archive, job->last_failure_ms);
    if (archive->version >= 2) {
        ARCHIVE_UP_TO(archive, job->last_failure_status, UINT16_MAX);
        ARCHIVE(archive, job->has_regrouped);
    }
    if (!archive->loading)
        return;

    job_set_port(job, port, sources);
    blob_unref(sources);
    if (archive->version == 1)
        idle_since_ms = idle_since_in_format_1(job, idle_since_ms);
    /* A job whose only clients were PyTorch's starts its ttl now. */
    job_set_idle_since(job, MIN(idle_since_ms, job->core->now_ms));
}

static bool fits_parent(const struct job *parent, const struct job_options *options)
{
    return parent && parent->options.has_owner == options->has_owner &&
           parent->options.owner == options->owner;
}

/* A job's children follow it. */
static void load_job(struct snapshot_loader *loader, bool is_child)
{
    struct archive *archive = loader->archive;
    struct job *parent = is_child && loader->job ? job_head(loader->job) : NULL;
    struct rdzv_bytes name = {0};
    struct job_options options = {0};
    uint64_t number = 0;

    archive_job_origin(archive, &name, &number, &options);
    if (!archive_require(archive, rdzv_check_job_name(name) == RDZV_OK))
        return;

    struct job *job = job_find(loader->core, name);
    if (!archive_require(archive, is_child ? !job && fits_parent(parent, &options)
                                           : !job || job_is_default(job)))
        return;
    if (!job)
        job = job_new(loader->core, parent, name, &options, number);
    if (!archive_require(archive, job))
        return;
    loader->job = job;
    loader->client = NULL;
    loader->group = NULL;
    archive->account = job->account;
    archive_job_state(archive, job);
}

static void save_stored(struct archive *archive, enum entry_type type, const struct entry *entry,
                        struct blob *bytes)
{
    archive_next(archive, type);
    archive_key(archive, &(struct key){entry_name(entry), entry->bare});
    archive_blob(archive, &bytes);
}

static void save_entry(struct archive *archive, const struct entry *entry)
{
    const struct item *item;

    if (entry->value)
        save_stored(archive, ENTRY_VALUE, entry, entry->value);
    if (entry->queue) {
        STAILQ_FOREACH (item, &entry->queue->items, in_queue)
            save_stored(archive, ENTRY_ITEM, entry, item->bytes);
    }
}

static void load_stored(struct snapshot_loader *loader, bool is_item)
{
    struct archive *archive = loader->archive;
    struct keyspace *keys = loader->job->keys;
    struct key key = {0};
    struct blob *bytes = NULL;

    archive_key(archive, &key);
    archive_blob(archive, &bytes);

    /* Keys must precede waits, since a queue never has both an item and a waiting pop. */
    bool fits = archive_require(archive, bytes && TAILQ_EMPTY(&loader->job->waiters));
    /* A dry run only counts keys: a second copy might not fit beside the running daemon's. */
    if (fits && loader->core->is_dry_run) {
        account_charge(keys->account, sizeof(struct entry) + key.name.size + bytes->size);
        blob_unref(bytes);
        return;
    }

    struct entry *entry = fits ? keyspace_obtain(keys, key) : NULL;
    if (entry && !is_item)
        entry_set_value(keys, entry, blob_ref(bytes));
    else
        archive_require(archive, entry && entry_push(keys, entry, bytes));
    entry_prune(keys, entry);
    blob_unref(bytes);
}

static void archive_saved_reply(struct archive *archive, struct saved_reply *saved)
{
    ARCHIVE(archive, saved->id);
    ARCHIVE(archive, saved->serial);
    ARCHIVE(archive, saved->number);
    ARCHIVE_UP_TO(archive, saved->status, UINT16_MAX);
    archive_blob(archive, &saved->body);
}

static void load_saved_reply(struct snapshot_loader *loader)
{
    struct client *client = loader->client;
    struct saved_reply *saved = client ? account_zalloc(client->account, sizeof(*saved)) : NULL;

    if (!saved) {
        loader->archive->failed = true;
        return;
    }
    STAILQ_INSERT_TAIL(&client->saved_replies, saved, in_client);
    archive_saved_reply(loader->archive, saved);
}

/* A PyTorch client has an empty ID. */
static void archive_client_origin(struct archive *archive, struct rdzv_hello *hello,
                                  struct identity *identity)
{
    archive_bytes(archive, &hello->client_id);
    ARCHIVE(archive, hello->pid);
    ARCHIVE(archive, hello->peer_timeout_ms);
    ARCHIVE_UP_TO(archive, identity->role, ROLE_NODE);
    ARCHIVE(archive, identity->id);
}

static void archive_client_state(struct archive *archive, struct client *client)
{
    archive_share(archive, SHARED_CLIENT, client);
    archive_blob(archive, &client->host);
    if (client->is_sessionless)
        ARCHIVE(archive, client->torch_number);
    else
        ARCHIVE(archive, client->connection);
    ARCHIVE(archive, client->last_serial);
    if (archive->version >= 2)
        ARCHIVE(archive, client->is_ending);
}

static void save_client(struct archive *archive, struct client *client)
{
    struct rdzv_hello hello = {
        .client_id = {client->id, client->is_sessionless ? 0 : sizeof(client->id)},
        .pid = client->pid,
        .peer_timeout_ms = client->peer_timeout_ms,
    };
    struct saved_reply *saved;

    archive_next(archive, ENTRY_CLIENT);
    archive_client_origin(archive, &hello, &client->identity);
    archive_client_state(archive, client);
    if (client_is_torch_session(client)) {
        archive_next(archive, ENTRY_TORCH_SESSION);
        ARCHIVE(archive, client->torch_number);
    }
    STAILQ_FOREACH (saved, &client->saved_replies, in_client) {
        archive_next(archive, ENTRY_SAVED_REPLY);
        archive_saved_reply(archive, saved);
    }
}

static void load_client(struct snapshot_loader *loader)
{
    struct archive *archive = loader->archive;
    struct rdzv_hello hello = {.host = rdzv_str("")};
    struct identity identity = {0};

    archive_client_origin(archive, &hello, &identity);
    loader->client = NULL;
    if (hello.client_id.size == 0 && loader->with_torch && loader->job)
        loader->client = client_new_torch(loader->job, rdzv_str(""));
    else if (hello.client_id.size == RDZV_CLIENT_ID_SIZE &&
             !client_find(loader->core, hello.client_id))
        loader->client = client_new(loader->core, loader->job, &identity, &hello);
    if (archive_require(archive, loader->client))
        archive_client_state(archive, loader->client);
}

static void load_torch_session(struct snapshot_loader *loader)
{
    struct client *client = loader->client;
    uint64_t number = archive_number(loader->archive, 0, INT64_MAX);

    if (archive_require(loader->archive, client && client->job &&
                                             TAILQ_EMPTY(&client->job->groups) &&
                                             TAILQ_EMPTY(&client->waiters)))
        client_make_torch(client, number);
}

static void save_job(struct archive *archive, struct job *job, bool with_torch)
{
    struct rdzv_bytes name = rdzv_str(job->name);
    struct table_link *link;
    struct client *client;
    struct group *group;
    struct waiter *waiter;
    bool has_sessions = false;

    archive_next(archive, job->parent ? ENTRY_CHILD_JOB : ENTRY_JOB);
    archive_job_origin(archive, &name, &job->number, &job->options);
    archive_job_state(archive, job);
    if (job->last_child > 0) {
        archive_next(archive, ENTRY_LAST_CHILD);
        ARCHIVE(archive, job->last_child);
    }
    snapshot_save_outcome(archive, job);
    snapshot_save_event_rate(archive, job);
    TABLE_FOREACH (link, &job->keys->entries)
        save_entry(archive, container_of(link, struct entry, by_name));
    LIST_FOREACH (client, &job->clients, in_job) {
        has_sessions |= client_is_torch_session(client);
        if (with_torch || !client->is_sessionless)
            save_client(archive, client);
    }
    TAILQ_FOREACH (group, &job->groups, in_job)
        snapshot_save_group(archive, group);
    /* Oldest first, which also restores the order of every list that a waiter is on. */
    TAILQ_FOREACH (waiter, &job->waiters, in_job) {
        if (with_torch || !waiter->client->has_torch_waits)
            snapshot_save_waiter(archive, waiter);
    }
    if (with_torch || has_sessions)
        snapshot_save_torch_runs(archive, job, with_torch);
}

static void save_family(struct archive *archive, struct job *head, bool with_torch)
{
    struct job *child;

    save_job(archive, head, with_torch);
    /* Oldest first, so that loading restores their order. */
    TAILQ_FOREACH_REVERSE (child, &head->children, job_list, in_parent)
        save_job(archive, child, with_torch);
}

void snapshot_save(struct archive *archive, struct core *core, bool with_torch)
{
    struct table_link *link;
    struct client *client;

    archive_next(archive, ENTRY_CORE);
    archive_core(archive, core);
    LIST_FOREACH (client, &core->admin_clients, in_job)
        save_client(archive, client);
    TABLE_FOREACH (link, &core->jobs) {
        struct job *job = container_of(link, struct job, by_name);

        if (!job->parent)
            save_family(archive, job, with_torch);
    }
    snapshot_save_history(archive, core);
    archive_next(archive, ENTRY_SNAPSHOT_END);
}

static void load_end(struct snapshot_loader *loader)
{
    struct table_link *link;
    const struct group *group;

    TABLE_FOREACH (link, &loader->core->jobs) {
        TAILQ_FOREACH (group, &container_of(link, struct job, by_name)->groups, in_job)
            archive_require(loader->archive, snapshot_group_is_sound(group));
    }
    loader->ended = !loader->archive->failed;
}

void snapshot_load_entry(struct snapshot_loader *loader, uint64_t type)
{
    bool needs_job = type == ENTRY_VALUE || type == ENTRY_ITEM || type == ENTRY_GROUP ||
                     type == ENTRY_ELASTIC_GROUP || type == ENTRY_LAST_CHILD;

    if (!archive_require(loader->archive,
                         loader->started == (type != ENTRY_CORE) && (loader->job || !needs_job)))
        return;
    switch (type) {
    case ENTRY_CORE:
        load_core(loader);
        break;
    case ENTRY_JOB:
    case ENTRY_CHILD_JOB:
        load_job(loader, type == ENTRY_CHILD_JOB);
        break;
    case ENTRY_LAST_CHILD:
        ARCHIVE_UP_TO(loader->archive, loader->job->last_child, INT64_MAX);
        break;
    case ENTRY_OUTCOME:
        snapshot_load_outcome(loader);
        break;
    case ENTRY_VALUE:
    case ENTRY_ITEM:
        load_stored(loader, type == ENTRY_ITEM);
        break;
    case ENTRY_CLIENT:
        load_client(loader);
        break;
    case ENTRY_TORCH_SESSION:
        load_torch_session(loader);
        break;
    case ENTRY_SAVED_REPLY:
        load_saved_reply(loader);
        break;
    case ENTRY_GROUP:
    case ENTRY_ELASTIC_GROUP:
        snapshot_load_group(loader, type == ENTRY_ELASTIC_GROUP);
        break;
    case ENTRY_OLD_RANKS:
        snapshot_load_old_ranks(loader);
        break;
    case ENTRY_MEMBER:
        snapshot_load_member(loader);
        break;
    case ENTRY_FAILED_ROUND:
        snapshot_load_failed_round(loader);
        break;
    case ENTRY_WAITER:
        snapshot_load_waiter(loader);
        break;
    case ENTRY_TORCH_RUNS:
        snapshot_load_torch_runs(loader);
        break;
    case ENTRY_EVENT_RATE:
        snapshot_load_event_rate(loader);
        break;
    case ENTRY_EVENT:
        snapshot_load_event(loader);
        break;
    case ENTRY_HISTORY_END:
        snapshot_load_history_end(loader);
        break;
    case ENTRY_SNAPSHOT_END:
        load_end(loader);
        break;
    default:
        loader->archive->failed = true;
    }
}

void snapshot_drop_clients(struct core *core)
{
    struct table_link *link;

    TABLE_FOREACH (link, &core->jobs) {
        struct job *job = container_of(link, struct job, by_name);

        while (!TAILQ_EMPTY(&job->waiters))
            waiter_drop(TAILQ_FIRST(&job->waiters));
        while (!TAILQ_EMPTY(&job->groups))
            group_free(TAILQ_FIRST(&job->groups));
        while (!LIST_EMPTY(&job->clients))
            client_free(LIST_FIRST(&job->clients));
    }
    while (!LIST_EMPTY(&core->admin_clients))
        client_free(LIST_FIRST(&core->admin_clients));
}
