/* SPDX-License-Identifier: MIT */
/* Splits and shrinks groups. All new groups are built first, so that a failure changes nothing. */
#include "daemon/core/split.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/error.h"
#include "daemon/core/elastic.h"
#include "daemon/core/failure.h"
#include "daemon/core/job.h"
#include "daemon/core/round.h"
#include "daemon/core/waiter.h"

/* A member of the old group. The first entry of each colour also holds that colour's new group. */
struct split_entry {
    struct member *from;
    struct group *to;
};

static int compare_entries(const void *left, const void *right)
{
    const struct member *a = ((const struct split_entry *)left)->from;
    const struct member *b = ((const struct split_entry *)right)->from;

    if (a->color != b->color)
        return a->color < b->color ? -1 : 1;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return a->rank < b->rank ? -1 : 1;
}

/* "world/comm", or "world/split.2" among several. A shrunk group keeps its name. */
static struct rdzv_bytes name_child(char out[RDZV_LABEL_MAX + 1], const struct group *parent,
                                    int64_t color, bool only_child)
{
    struct rdzv_bytes name = blob_bytes(parent->name);
    struct rdzv_bytes label =
        parent->round.label ? blob_bytes(parent->round.label) : rdzv_str("split");
    char suffix[24] = "";

    if (parent->failure != RDZV_OK)
        return name;
    if (!only_child)
        snprintf(suffix, sizeof(suffix), ".%" PRId64, color);
    snprintf(out, RDZV_LABEL_MAX + 1, "%.*s/%.*s%s", (int)MIN(name.size, 190),
             (const char *)name.data, (int)MIN(label.size, 32), (const char *)label.data, suffix);
    return rdzv_str(out);
}

static bool add_members(struct group *child, const struct split_entry *entries)
{
    child->old_ranks = blob_new(child->job->account, child->size * sizeof(uint32_t));
    if (!child->old_ranks)
        return false;
    for (uint32_t rank = 0; rank < child->size; rank++) {
        const struct member_origin origin = member_origin_of(entries[rank].from);
        uint8_t old_rank[sizeof(uint32_t)];

        if (!group_add_member(child, rank, &origin))
            return false;
        rdzv_store_u32(old_rank, entries[rank].from->rank);
        blob_append(child->old_ranks, old_rank, sizeof(old_rank));
    }
    return true;
}

static struct group *build_child(const struct split_entry *entries, uint32_t size, bool only_child)
{
    const struct group *parent = entries->from->group;
    char name[RDZV_LABEL_MAX + 1];
    struct group *child =
        group_new(parent->job, name_child(name, parent, entries->from->color, only_child),
                  blob_bytes(parent->attempt), size);

    if (child && !add_members(child, entries)) {
        group_free(child);
        return NULL;
    }
    return child;
}

static bool build_children(struct split_entry *entries, uint32_t count)
{
    for (uint32_t first = 0, end = 0; first < count; first = end) {
        while (end < count && entries[end].from->color == entries[first].from->color)
            end++;
        entries[first].to = build_child(&entries[first], end - first, end - first == count);
        if (!entries[first].to)
            return false;
    }
    return true;
}

static void move_in_and_seal(const struct split_entry *entries)
{
    const struct group *parent = entries->from->group;
    struct group *child = entries->to;

    for (uint32_t rank = 0; rank < child->size; rank++) {
        round_enter(child->members[rank], entries[rank].from->waiter);
        entries[rank].from->waiter = NULL;
    }
    group_seal(child);
    /* A shrunk group has all the members that are present, so it takes over as the generation. */
    if (parent->elastic && parent->failure != RDZV_OK)
        elastic_add(parent->elastic, child);
}

enum rdzv_status split_complete(struct group *group)
{
    struct split_entry *entries = calloc(group->size, sizeof(*entries));
    uint32_t count = 0;

    if (!entries)
        return rdzv_fail_nomem("the new groups in the daemon");
    for (uint32_t rank = 0; rank < group->size; rank++) {
        if (group->members[rank]->waiter && group->members[rank]->color != RDZV_NO_COLOR)
            entries[count++].from = group->members[rank];
    }
    qsort(entries, count, sizeof(*entries), compare_entries);

    bool built = build_children(entries, count);
    for (uint32_t i = 0; i < count; i++) {
        if (entries[i].to && built)
            move_in_and_seal(&entries[i]);
        else if (entries[i].to)
            group_free(entries[i].to);
    }
    free(entries);
    return built ? RDZV_OK : rdzv_fail_nomem("the new groups in the daemon");
}

/* A shrink is a split in which all survivors have the same colour and key. */
void shrink_complete_if_ready(struct group *group)
{
    if (group->arrived == 0 || group->arrived < group->present)
        return;

    enum rdzv_status status = split_complete(group);
    struct blob *message =
        status == RDZV_OK ? NULL : blob_printf(group->job->account, "shrink: %s", rdzv_errmsg());
    if (status == RDZV_OK)
        failure_note_regrouping(group);
    round_end(group, status, message);
    blob_unref(message);
}
