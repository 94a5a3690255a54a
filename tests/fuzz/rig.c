/* SPDX-License-Identifier: MIT */
/* Gives the core a fake host, and a recorder that writes to memory. */
#include "tests/fuzz/rig.h"

#include <sys/mman.h>
#include <unistd.h>

#include "common/error.h"
#include "common/io.h"
#include "daemon/commands/core.h"
#include "daemon/commands/expire.h"
#include "daemon/core/client.h"
#include "daemon/core/job.h"
#include "daemon/core/teardown.h"
#include "daemon/journal/replay.h"
#include "daemon/journal/restore.h"
#include "daemon/journal/state_dir.h"

static enum rdzv_status open_port(struct core_host *host, struct job *job, uint16_t *port)
{
    (void)host;
    *port = 21000;
    return job->name[0] == 'x' ? rdzv_fail(RDZV_ERR_LIMIT, "no port is free") : RDZV_OK;
}

static bool describe_job(struct core_host *host, const struct job *job, struct json_t *variables)
{
    (void)host, (void)job, (void)variables;
    return true;
}

static enum rdzv_status reserve(struct recorder *recorder, size_t size, bool frees)
{
    (void)recorder, (void)size, (void)frees;
    return RDZV_OK;
}

static void record(struct recorder *recorder, const struct record *command)
{
    record_save(&container_of(recorder, struct rig, recorder)->journal, command);
}

static struct core *new_core(struct rig *rig)
{
    struct core *core =
        core_new(&rig->settings.core, &rig->logger, &rig->host, &(struct siphash_key){{1, 2}}, 0);

    require(core);
    return core;
}

/* The root account is kept from closing, so that it can be read afterwards. */
static void free_core(struct core *core)
{
    struct account *memory = core->memory;
    uint64_t before = memory->used;
    void *pin = account_alloc(memory, 0);
    uint64_t cost_of_pin = memory->used - before;

    core->recorder = NULL;
    core_free(core);
    require(memory->used == cost_of_pin);
    account_free(pin);
}

void rig_init(struct rig *rig)
{
    struct core_settings *limits = &rig->settings.core;

    *rig = (struct rig){
        .host = {.open_port = open_port, .describe_job = describe_job},
        .recorder = {.reserve = reserve, .record = record},
        .journal.fd = memfd_create("journal", MFD_CLOEXEC),
    };
    settings_init(&rig->settings);
    limits->max_key = limits->max_request_keys = limits->max_ranks = 64;
    limits->max_value = limits->max_torch_value = 1024;
    limits->max_message = limits->max_job_memory = UINT64_C(64) * 1024;
    rig->core = new_core(rig);
    rig->core->recorder = &rig->recorder;
    rig_compact(rig);
}

void rig_finish(struct rig *rig)
{
    free_core(rig->core);
    close(rig->journal.fd);
    archive_finish(&rig->journal);
    settings_free(&rig->settings);
}

enum rdzv_status rig_load(struct rig *rig, struct rdzv_bytes file)
{
    struct restore restore = {.core = new_core(rig), .settings = &rig->settings.core, .file = file};
    enum rdzv_status status = restore_journal(&restore);

    require(restore.good_size <= file.size);
    free_core(rig->core);
    rig->core = restore.core;
    rig->core->recorder = &rig->recorder;
    restore_await_clients(rig->core);
    return status;
}

/* How many discarded groups have been freed is no part of the state. */
static size_t count_members(struct core *core)
{
    while (!teardown_free_some(core))
        continue;
    return core->members.count;
}

static uint64_t hash(uint64_t seed, struct rdzv_bytes bytes)
{
    return siphash(&(struct siphash_key){{seed, 0}}, bytes);
}

static uint64_t hash_entry(const struct entry *entry)
{
    uint64_t sum = hash(hash(entry->bare, entry_name(entry)), blob_bytes(entry->value));
    const struct item *item;

    if (entry->queue) {
        STAILQ_FOREACH (item, &entry->queue->items, in_queue)
            sum = hash(sum, blob_bytes(item->bytes));
    }
    return sum;
}

/* Hashes are added up, because a table's order is no part of the state. */
static uint64_t hash_jobs(struct core *core)
{
    struct table_link *by_name, *link;
    uint64_t sum = 0;

    TABLE_FOREACH (by_name, &core->jobs) {
        const struct job *job = container_of(by_name, struct job, by_name);
        uint64_t facts[] = {job->instance, job_head(job)->instance, job->last_child, job->aborted};
        uint64_t seed = hash(hash(0, rdzv_str(job->name)), rdzv_mem(facts, sizeof(facts)));

        sum += seed;
        TABLE_FOREACH (link, &job->keys->entries) {
            const struct entry *entry = container_of(link, struct entry, by_name);

            sum += entry_is_present(entry) ? rdzv_mix(seed + hash_entry(entry)) : 0;
        }
    }
    return sum;
}

/* Exactly-once delivery rests on the serials, and fencing on the members of runs. */
static uint64_t hash_sessions(struct core *core, bool with_runs)
{
    const struct torch_member *member;
    struct table_link *link;
    uint64_t sum = 0;

    TABLE_FOREACH (link, &core->clients) {
        const struct client *client = container_of(link, struct client, by_id);
        uint64_t facts[] = {client->last_serial, client->has_torch_keys, client->torch_number};
        uint64_t seed =
            hash(hash(0, rdzv_mem(client->id, sizeof(client->id))), rdzv_mem(facts, sizeof(facts)));

        sum += seed;
        LIST_FOREACH (member, &client->torch_members, in_client) {
            const struct torch_run *run = member->run;
            uint64_t part[] = {run->kind, with_runs ? run->ended_at : 0, member->address,
                               with_runs && member->is_superseded};

            sum += hash(hash(seed, torch_run_prefix(run)), rdzv_mem(part, sizeof(part)));
        }
    }
    return sum;
}

void rig_restart(struct rig *rig)
{
    const uint64_t jobs = hash_jobs(rig->core);
    const uint64_t sessions = hash_sessions(rig->core, !rig->has_had_sessionless);
    const size_t members = count_members(rig->core);
    const struct core before = *rig->core;
    struct rdzv_buffer file = {0};

    require(archive_flush(&rig->journal) && lseek(rig->journal.fd, 0, SEEK_SET) == 0 &&
            rdzv_read_to_end(rig->journal.fd, SIZE_MAX / 4, &file));
    require(rig_load(rig, rdzv_mem(file.data, file.size)) == RDZV_OK);
    rdzv_buffer_free(&file);
    require(rig->core->last_number == before.last_number);
    require(rig->core->jobs.count == before.jobs.count);
    require(rig->core->clients.count == before.clients.count);
    require(count_members(rig->core) == members);
    require(hash_jobs(rig->core) == jobs);
    require(hash_sessions(rig->core, !rig->has_had_sessionless) == sessions);
}

void rig_compact(struct rig *rig)
{
    struct archive *journal = &rig->journal;

    journal->block.size = 0;
    require(ftruncate(journal->fd, 0) == 0 && lseek(journal->fd, 0, SEEK_SET) == 0);
    require(new_journal_write(journal->fd, rig->core, NULL, &journal->written));
}

void rig_advance(struct rig *rig, uint64_t ms)
{
    struct core *core = rig->core;
    uint64_t end_ms = core->now_ms + ms;

    for (uint64_t due_ms; (due_ms = core_expire(core)) <= end_ms;)
        core->now_ms = MAX(core->now_ms, due_ms);
    core->now_ms = end_ms;
}
