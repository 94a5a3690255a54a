/* SPDX-License-Identifier: MIT */
/* Saves and loads groups and waits. Counts are not stored: they follow from what is loaded. */
#include "daemon/journal/snapshot_groups.h"

#include <stdlib.h>

#include "common/clock.h"
#include "daemon/commands/command.h"
#include "daemon/core/elastic.h"
#include "daemon/core/key_wait.h"
#include "daemon/core/round.h"
#include "daemon/core/teardown.h"
#include "daemon/journal/snapshot_launches.h"

/* As in snapshot.c, an "origin" is the fields that a constructor needs, and a "state" the rest. */
static void archive_group_origin(struct archive *archive, struct rdzv_bytes *name,
                                 struct rdzv_bytes *attempt, uint32_t *size)
{
    archive_bytes(archive, name);
    archive_bytes(archive, attempt);
    ARCHIVE_UP_TO(archive, *size, GROUP_SIZE_MAX);
}

static void archive_group_state(struct archive *archive, struct group *group)
{
    ARCHIVE(archive, group->generation);
    ARCHIVE(archive, group->forming);
    ARCHIVE(archive, group->any_rank);
    ARCHIVE(archive, group->round_since_ms);
    ARCHIVE_UP_TO(archive, group->rounds_ended, INT64_MAX);
    ARCHIVE(archive, group->round.op);
    ARCHIVE_UP_TO(archive, group->round.first_rank, group->size - 1);
    ARCHIVE_UP_TO(archive, group->round.root, group->size - 1);
    ARCHIVE(archive, group->round.size);
    archive_blob(archive, &group->round.label);
    ARCHIVE_UP_TO(archive, group->failure, UINT16_MAX);
    archive_blob(archive, &group->failure_message);
}

/* Each of an elastic group's groups repeats this. The blobs are shared, and so stored once. */
static void archive_elastic(struct archive *archive, struct elastic *elastic)
{
    ARCHIVE_UP_TO(archive, elastic->max, GROUP_SIZE_MAX);
    ARCHIVE_UP_TO(archive, elastic->min, elastic->max);
    archive_blob(archive, &elastic->terms);
    ARCHIVE(archive, elastic->last_call_ms);
    ARCHIVE(archive, elastic->timeout_ms);
    archive_blob(archive, &elastic->result);
    ARCHIVE_UP_TO(archive, elastic->phase, ELASTIC_READY);
    ARCHIVE(archive, elastic->due_ms);
}

static void load_elastic(struct archive *archive, struct group *group)
{
    struct job *job = group->job;
    struct elastic *elastic =
        elastic_find(job, blob_bytes(group->name), blob_bytes(group->attempt));

    ARCHIVE_UP_TO(archive, group->has_returned, group->forming);
    if (!archive_require(archive, group->forming || !elastic || !elastic->running))
        return;
    if (!elastic)
        elastic = elastic_new(job, group->name, group->attempt);
    if (!elastic) {
        archive->failed = true;
        return;
    }
    elastic_add(elastic, group);
    archive_elastic(archive, elastic);
    timer_set(&job->core->timers, &elastic->timer, elastic->due_ms);
}

void snapshot_load_group(struct snapshot_loader *loader, bool is_elastic)
{
    struct archive *archive = loader->archive;
    struct rdzv_bytes name = {0};
    struct rdzv_bytes attempt = {0};
    uint32_t size = 0;
    uint64_t last_number = loader->core->last_number;

    archive_group_origin(archive, &name, &attempt, &size);
    loader->group =
        archive_require(archive, size > 0) ? group_new(loader->job, name, attempt, size) : NULL;
    loader->core->last_number = last_number;
    if (!archive_require(archive, loader->group))
        return;
    archive_group_state(archive, loader->group);
    if (is_elastic)
        load_elastic(archive, loader->group);
    else if (loader->group->forming)
        group_open_to_joins(loader->group);
    if (loader->job->aborted)
        job_continue_abort(loader->job);
}

/* A rank that has gone has no client. */
static void archive_member_origin(struct archive *archive, uint32_t *rank,
                                  struct member_origin *origin)
{
    ARCHIVE(archive, *rank);
    ARCHIVE(archive, origin->handle);
    origin->client = archive_reference(archive, SHARED_CLIENT, origin->client);
    archive_bytes(archive, &origin->node);
    ARCHIVE(archive, origin->peer_timeout_ms);
    ARCHIVE(archive, origin->resume_grace_ms);

    int32_t world_rank_plus_1 = origin->world_rank + 1;
    origin->world_rank =
        archive->version >= 2 ? ARCHIVE_UP_TO(archive, world_rank_plus_1, GROUP_SIZE_MAX) - 1 : -1;
}

static void archive_member_state(struct archive *archive, struct member *member)
{
    struct group *group = member->group;
    bool is_earliest_leaver = group->earliest_leaver == member;

    ARCHIVE_UP_TO(archive, member->state, MEMBER_LOST);
    archive_blob(archive, &member->host);
    ARCHIVE(archive, member->pid);
    ARCHIVE(archive, member->rounds_entered);
    ARCHIVE(archive, member->color);
    ARCHIVE(archive, member->key);
    if (!group->forming)
        archive_blob(archive, &member->value);
    if (member->state == MEMBER_LEFT) {
        ARCHIVE(archive, member->progress.entered);
        member->progress.finished = member->progress.entered;
        if (ARCHIVE(archive, is_earliest_leaver))
            group->earliest_leaver = member;
    }
}

/* Keeps a client's memberships oldest first. That order decides which loss is announced first. */
static void sort_into_client(struct member *member)
{
    struct member_list *members = &member->client->members;
    struct member *newer = member;

    while (TAILQ_PREV(newer, member_list, in_client) &&
           TAILQ_PREV(newer, member_list, in_client)->handle > member->handle)
        newer = TAILQ_PREV(newer, member_list, in_client);
    if (newer == member)
        return;
    TAILQ_REMOVE(members, member, in_client);
    TAILQ_INSERT_BEFORE(newer, member, in_client);
}

/* Members are saved in rank order. Only a forming group with explicit ranks can have gaps. */
static bool comes_next(const struct group *group, uint32_t rank)
{
    uint32_t count = group->member_count;

    if (group->forming && !group->any_rank)
        return count == 0 || rank > group->members[count - 1]->rank;
    return rank == count;
}

static bool can_add_member(const struct snapshot_loader *loader, uint32_t rank,
                           const struct member_origin *origin)
{
    const struct group *group = loader->group;
    const struct client *client = origin->client;

    return group && rank < group->size && comes_next(group, rank) && origin->handle > 0 &&
           origin->handle <= loader->core->last_number &&
           !table_first(&loader->core->members, origin->handle) &&
           (!client || (client->job == group->job && !client->has_torch_keys));
}

void snapshot_load_member(struct snapshot_loader *loader)
{
    struct archive *archive = loader->archive;
    struct group *group = loader->group;
    struct member_origin origin = {0};
    uint32_t rank = 0;

    archive_member_origin(archive, &rank, &origin);
    if (!archive_require(archive, can_add_member(loader, rank, &origin)))
        return;

    struct member *member = group_add_member(group, rank, &origin);
    if (!archive_require(archive, member))
        return;
    archive_member_state(archive, member);
    if (member->client)
        sort_into_client(member);
    group->present -= member->state != MEMBER_PRESENT;
    if (!group->forming)
        group->round.value_bytes +=
            group->round.op == RDZV_OP_SPLIT ? 0 : blob_bytes(member->value).size;
}

static void archive_failed_round(struct archive *archive, struct failed_round *failed)
{
    ARCHIVE(archive, failed->number);
    ARCHIVE(archive, failed->latecomers);
    ARCHIVE_UP_TO(archive, failed->status, UINT16_MAX);
    archive_blob(archive, &failed->message);
}

void snapshot_load_failed_round(struct snapshot_loader *loader)
{
    struct group *group = loader->group;
    struct failed_round *failed =
        group ? account_zalloc(group->job->account, sizeof(*failed)) : NULL;

    if (!failed) {
        loader->archive->failed = true;
        return;
    }
    TAILQ_INSERT_TAIL(&group->failed_rounds, failed, in_group);
    archive_failed_round(loader->archive, failed);
}

void snapshot_load_old_ranks(struct snapshot_loader *loader)
{
    struct group *group = loader->group;

    if (!archive_require(loader->archive, group))
        return;
    archive_blob(loader->archive, &group->old_ranks);
    archive_require(loader->archive,
                    blob_bytes(group->old_ranks).size == group->size * sizeof(uint32_t));
}

static void save_member(struct archive *archive, struct member *member)
{
    struct member_origin origin = member_origin_of(member);

    origin.handle = member->handle;
    archive_next(archive, ENTRY_MEMBER);
    archive_member_origin(archive, &member->rank, &origin);
    archive_member_state(archive, member);
}

void snapshot_save_group(struct archive *archive, struct group *group)
{
    struct rdzv_bytes name = blob_bytes(group->name);
    struct rdzv_bytes attempt = blob_bytes(group->attempt);
    struct failed_round *failed;

    archive_next(archive, group->elastic ? ENTRY_ELASTIC_GROUP : ENTRY_GROUP);
    archive_group_origin(archive, &name, &attempt, &group->size);
    archive_group_state(archive, group);
    if (group->elastic) {
        ARCHIVE(archive, group->has_returned);
        archive_elastic(archive, group->elastic);
    }
    if (group->old_ranks) {
        archive_next(archive, ENTRY_OLD_RANKS);
        archive_blob(archive, &group->old_ranks);
    }
    group_sort_members(group);
    for (uint32_t i = 0; i < group->member_count; i++)
        save_member(archive, group->members[i]);
    TAILQ_FOREACH (failed, &group->failed_rounds, in_group) {
        archive_next(archive, ENTRY_FAILED_ROUND);
        archive_failed_round(archive, failed);
    }
}

/* A wait is stored as the request that would recreate it, with a deadline for its timeout. */
struct stored_wait {
    struct client *client;
    struct rdzv_wire_request request;
    uint64_t since_ms, deadline_ms;
    uint32_t key_count;
    struct client *sharer; /* In place of keys: the client whose watch set this wait shares. */
};

static void archive_wait(struct archive *archive, struct stored_wait *wait)
{
    wait->client = archive_reference(archive, SHARED_CLIENT, wait->client);
    ARCHIVE(archive, wait->request.id);
    ARCHIVE(archive, wait->request.op);
    ARCHIVE(archive, wait->request.group);
    ARCHIVE(archive, wait->since_ms);
    ARCHIVE(archive, wait->deadline_ms);
    ARCHIVE_UP_TO(archive, wait->key_count, MIN(archive->rest.size, UINT32_MAX));
    if (wait->request.op == RDZV_OP_WAIT && wait->key_count == 0)
        wait->sharer = archive_reference(archive, SHARED_CLIENT, wait->sharer);
}

/* A shared watch set is saved once, with its oldest waiter, or an all-gather would be O(N²). */
void snapshot_save_waiter(struct archive *archive, struct waiter *waiter)
{
    const struct watch_set *set = waiter->watching;
    const struct waiter *oldest = set ? TAILQ_FIRST(&set->waiters) : NULL;
    struct stored_wait wait = {
        .client = waiter->client,
        .request = {.id = waiter->id,
                    .op = waiter->op,
                    .group = waiter->member ? waiter->member->handle : 0},
        .since_ms = waiter->since_ms,
        .deadline_ms = waiter->timer.deadline_ms,
        .key_count = oldest == waiter ? set->unseen : 0,
        .sharer = oldest ? oldest->client : NULL,
    };

    archive_next(archive, ENTRY_WAITER);
    archive_wait(archive, &wait);
    if (waiter->op == RDZV_OP_LAUNCH)
        snapshot_archive_launch(archive, waiter->client);
    for (uint32_t i = 0; oldest == waiter && i < set->count; i++) {
        const struct entry *entry = set->watches[i].entry;

        if (entry)
            archive_key(archive, &(struct key){entry_name(entry), entry->bare});
    }
}

static bool is_possible_wait(const struct stored_wait *wait, const struct member *member)
{
    uint16_t op = wait->request.op;

    if (wait->sharer)
        return !member && wait->client->has_torch_waits && wait->sharer->has_torch_waits &&
               wait->sharer->job == wait->client->job && !TAILQ_EMPTY(&wait->sharer->waiters);
    if (op == RDZV_OP_WAIT)
        return wait->key_count > 0 && (!member || !member->group->forming);
    if (wait->client->has_torch_waits)
        return op == COMMAND_TORCH_BARRIER && wait->key_count == 1;
    if (op == RDZV_OP_LAUNCH)
        return wait->key_count == 0 && !member && !wait->client->launch;
    if (op == RDZV_OP_GET_WAIT || op == RDZV_OP_POP_WAIT)
        return wait->key_count == 1 && (!member || !member->group->forming);
    return rdzv_op_waits(op) && wait->key_count == 0 && member && !member->waiter;
}

static void load_watches(struct archive *archive, struct waiter *waiter, uint32_t count)
{
    struct entry **entries = calloc(count, sizeof(struct entry *));
    bool whole = archive_require(archive, entries);

    for (uint32_t i = 0; entries && whole && i < count; i++) {
        struct key key = {0};

        archive_key(archive, &key);
        entries[i] = keyspace_obtain(waiter->client->job->keys, key);
        whole = archive_require(archive, entries[i]);
    }
    if (!whole || !archive_require(archive, watch_set_enter(waiter, entries, count)))
        waiter_drop(waiter);
    free(entries);
}

void snapshot_load_waiter(struct snapshot_loader *loader)
{
    struct archive *archive = loader->archive;
    struct stored_wait wait = {0};
    struct member *member = NULL;

    archive_wait(archive, &wait);
    if (!archive_require(archive, wait.client && wait.client->job) ||
        !archive_require(archive,
                         !wait.request.group ||
                             member_find(wait.client, wait.request.group, &member) == RDZV_OK) ||
        !archive_require(archive, is_possible_wait(&wait, member)))
        return;

    struct waiter *waiter = waiter_new(wait.client, &wait.request);
    if (!archive_require(archive, waiter))
        return;
    if (wait.client->job->aborted)
        job_continue_abort(wait.client->job);
    waiter->since_ms = wait.since_ms;
    waiter->member = member;
    timer_set(&loader->core->timers, &waiter->timer, wait.deadline_ms);
    if (member && wait.key_count > 0) {
        LIST_INSERT_HEAD(&member->tied_waiters, waiter, in_tied);
    } else if (member) {
        member->waiter = waiter;
        member->group->arrived++;
    }
    if (waiter->op == RDZV_OP_LAUNCH)
        snapshot_archive_launch(archive, wait.client);
    else if (wait.sharer)
        watch_set_share(TAILQ_FIRST(&wait.sharer->waiters)->watching, waiter);
    else if (wait.key_count > 0)
        load_watches(archive, waiter, wait.key_count);
}

static bool member_is_sound(const struct member *member)
{
    const struct group *group = member->group;
    bool failed = group->failure != RDZV_OK;

    if (member->state == MEMBER_LEFT)
        return !member->client && !member->value && group->earliest_leaver &&
               (failed || group->arrived == 0);
    if (member->state == MEMBER_LOST)
        return failed && !member->waiter && !member->value;
    if (!member->client || group->forming)
        return member->client && member->waiter;
    if (!member->waiter)
        return !member->value && (failed || member->rounds_entered <= group->rounds_ended);
    return !failed || (member->color == 0 && member->key == 0);
}

static bool round_is_sound(const struct group *group)
{
    if (group->forming)
        return group->arrived > 0 &&
               (group->elastic ? group->size == 1 : group->arrived < group->size) &&
               group->arrived == group->present && group->failure == RDZV_OK &&
               !group->earliest_leaver;
    if (group->arrived == 0)
        return true;
    return group->arrived < group->present &&
           (group->failure != RDZV_OK || op_is_numbered_round(group->round.op));
}

static bool elastic_is_sound(const struct elastic *elastic)
{
    if (elastic->running)
        return elastic->min > 0 && elastic->phase == ELASTIC_RUNNING &&
               elastic->due_ms == RDZV_NEVER && elastic->running->present > 0 &&
               (!elastic->result || elastic->candidate_count == 0);
    return elastic->min > 0 && elastic->phase != ELASTIC_RUNNING && !elastic->result &&
           (elastic->phase == ELASTIC_TOO_FEW) == (elastic->candidate_count < elastic->min);
}

bool snapshot_group_is_sound(const struct group *group)
{
    for (uint32_t i = 0; i < group->member_count; i++) {
        if (!member_is_sound(group->members[i]))
            return false;
    }
    return (group->forming || group->member_count == group->size) && group->held > 0 &&
           round_is_sound(group) && (!group->elastic || elastic_is_sound(group->elastic));
}
