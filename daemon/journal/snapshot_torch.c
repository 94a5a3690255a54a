/* SPDX-License-Identifier: MIT */
/* One entry holds all of a job's runs, each with its members. */
#include "daemon/journal/snapshot_torch.h"

#include "daemon/core/client.h"

static void archive_counters(struct archive *archive, struct torch_runs *runs)
{
    ARCHIVE_UP_TO(archive, runs->last_connection, INT64_MAX);
    ARCHIVE(archive, runs->unnumbered_ended_at);
}

static void archive_origin(struct archive *archive, enum torch_run_kind *kind,
                           struct rdzv_bytes *prefix)
{
    ARCHIVE_UP_TO(archive, *kind, TORCH_RUN_DUMP_SIGNAL);
    archive_bytes(archive, prefix);
}

/* A run that is being cleared restarts its scan of the keys, since loading reorders them. */
static void archive_state(struct archive *archive, struct torch_run *run)
{
    ARCHIVE(archive, run->replaces_members);
    ARCHIVE(archive, run->ended_at);
    ARCHIVE(archive, run->is_clearing);
}

static void archive_member(struct archive *archive, struct torch_member *member)
{
    member->client = archive_reference(archive, SHARED_CLIENT, member->client);
    ARCHIVE(archive, member->is_superseded);
    ARCHIVE(archive, member->address);
}

/* A journal leaves out the members that have no session, and saves the run as if they had left. */
static void save_run(struct archive *archive, const struct job *job, const struct torch_run *run,
                     bool with_sessionless)
{
    struct rdzv_bytes prefix = torch_run_prefix(run);
    struct torch_run saved = *run;
    struct torch_member *member;
    uint64_t count = 0;

    LIST_FOREACH (member, &run->members, in_run) {
        if (with_sessionless || !member->client->is_sessionless)
            count++;
        else if (!member->is_superseded && (--saved.live_members == 0 || !run->replaces_members))
            torch_run_end(job, &saved);
    }
    archive_origin(archive, &saved.kind, &prefix);
    archive_state(archive, &saved);
    ARCHIVE(archive, count);
    LIST_FOREACH (member, &run->members, in_run) {
        if (with_sessionless || !member->client->is_sessionless)
            archive_member(archive, member);
    }
}

void snapshot_save_torch_runs(struct archive *archive, struct job *job, bool with_sessionless)
{
    struct torch_runs *runs = &job->torch_runs;
    struct table_link *link;

    archive_next(archive, ENTRY_TORCH_RUNS);
    archive_counters(archive, runs);
    archive_number(archive, runs->by_prefix.count, UINT64_MAX);
    TABLE_FOREACH (link, &runs->by_prefix)
        save_run(archive, job, container_of(link, struct torch_run, by_prefix), with_sessionless);
}

static void load_member(struct archive *archive, const struct job *job, struct torch_run *run)
{
    struct torch_member stored = {0};

    archive_member(archive, &stored);

    bool fits = stored.client && stored.client->has_torch_keys && stored.client->job == job;
    struct torch_member *member = fits ? torch_member_new(run, stored.client) : NULL;
    if (!member) {
        archive->failed = true;
        return;
    }
    member->address = stored.address;
    torch_member_set_superseded(member, stored.is_superseded);
}

static void load_run(struct archive *archive, struct job *job)
{
    enum torch_run_kind kind = TORCH_RUN_NONE;
    struct rdzv_bytes prefix = {0};

    archive_origin(archive, &kind, &prefix);

    bool fits = archive_require(archive, !torch_run_find(job, kind, prefix));
    struct torch_run *run = fits ? torch_run_new(job, kind, prefix) : NULL;
    if (!run) {
        archive->failed = true;
        return;
    }
    archive_state(archive, run);
    for (uint64_t left = archive_number(archive, 0, UINT64_MAX); left > 0 && !archive->failed;
         left--)
        load_member(archive, job, run);
}

void snapshot_load_torch_runs(struct snapshot_loader *loader)
{
    struct archive *archive = loader->archive;

    if (!archive_require(archive, loader->job))
        return;
    archive_counters(archive, &loader->job->torch_runs);
    for (uint64_t left = archive_number(archive, 0, UINT64_MAX); left > 0 && !archive->failed;
         left--)
        load_run(archive, loader->job);
}

static void archive_resting_port(struct archive *archive, struct loop *loop, uint16_t number)
{
    ARCHIVE(archive, number);
    ARCHIVE(archive, loop->port_free_from_ms[number]);
    ARCHIVE(archive, loop->port_last_owner[number]);
}

void resting_ports_save(struct archive *archive, struct loop *loop)
{
    for (uint32_t number = 1; number <= UINT16_MAX; number++) {
        if (loop->port_free_from_ms[number] > loop->core->now_ms) {
            archive_next(archive, ENTRY_RESTING_PORT);
            archive_resting_port(archive, loop, (uint16_t)number);
        }
    }
}

void resting_port_load(struct archive *archive, struct loop *loop)
{
    archive_resting_port(archive, loop, 0);
}
