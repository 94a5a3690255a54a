/* SPDX-License-Identifier: MIT */
/* Builds groups, numbers their ranks and nodes, and frees them. */
#include "daemon/core/group.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/error.h"
#include "daemon/core/elastic.h"
#include "daemon/core/job.h"
#include "daemon/core/liveness.h"
#include "daemon/core/waiter.h"

struct group *group_new(struct job *job, struct rdzv_bytes name, struct rdzv_bytes attempt,
                        uint32_t size)
{
    struct group *group = account_zalloc(job->account, sizeof(*group));

    if (!group)
        return NULL;
    group->job = job;
    group->generation = core_next_number(job->core);
    group->name = blob_copy(job->account, name);
    group->attempt = blob_copy(job->account, attempt);
    group->size = size;
    group->forming = true;
    TAILQ_INIT(&group->failed_rounds);
    TAILQ_INSERT_TAIL(&job->groups, group, in_job);
    if (!group->name || !group->attempt) {
        group_free(group);
        return NULL;
    }
    return group;
}

void group_open_to_joins(struct group *group)
{
    table_insert(&group->job->forming_groups, &group->in_forming,
                 job_hash_group(group->job, blob_bytes(group->name), blob_bytes(group->attempt)));
    group->open_to_joins = true;
}

static void close_to_joins(struct group *group)
{
    if (!group->open_to_joins)
        return;
    table_remove(&group->job->forming_groups, &group->in_forming);
    table_abandon(&group->members_by_rank);
    group->open_to_joins = false;
}

struct group *group_find_open(struct job *job, struct rdzv_bytes name, struct rdzv_bytes attempt)
{
    struct table_link *link;

    TABLE_FOREACH_MATCH (link, &job->forming_groups, job_hash_group(job, name, attempt)) {
        struct group *group = container_of(link, struct group, in_forming);

        if (rdzv_bytes_equal(blob_bytes(group->name), name) &&
            rdzv_bytes_equal(blob_bytes(group->attempt), attempt))
            return group;
    }
    return NULL;
}

static uint64_t hash_of_rank(const struct group *group, uint32_t rank)
{
    return siphash(&group->job->core->secret, rdzv_mem(&rank, sizeof(rank)));
}

struct member *group_find_member(struct group *group, uint32_t rank)
{
    struct table_link *link;

    TABLE_FOREACH_MATCH (link, &group->members_by_rank, hash_of_rank(group, rank)) {
        struct member *member = container_of(link, struct member, by_rank);

        if (member->rank == rank)
            return member;
    }
    return NULL;
}

const struct member *group_lowest_member(const struct group *group)
{
    const struct member *lowest = group->members[0];

    for (uint32_t i = 1; i < group->member_count; i++) {
        if (group->members[i]->rank < lowest->rank)
            lowest = group->members[i];
    }
    return lowest;
}

static int compare_ranks(const void *left, const void *right)
{
    return (*(struct member *const *)left)->rank < (*(struct member *const *)right)->rank ? -1 : 1;
}

void group_sort_members(const struct group *group)
{
    if (group->forming && group->member_count > 1)
        qsort(group->members, group->member_count, sizeof(struct member *), compare_ranks);
}

/* The array grows as ranks join, since any client can announce a size of a million. */
static bool make_room_for_a_member(struct group *group)
{
    size_t used = group->member_count * sizeof(struct member *);

    if (group->members && account_size_of(group->members) > used)
        return true;

    size_t capacity = MIN(2 * group->member_count + 4, group->size);
    struct member **members =
        account_alloc(group->job->account, capacity * sizeof(struct member *));
    if (!members)
        return false;
    if (group->members)
        memcpy(members, group->members, used);
    account_free(group->members);
    group->members = members;
    return true;
}

static struct node *obtain_node(struct group *group, struct rdzv_bytes name)
{
    uint64_t hash = siphash(&group->job->core->secret, name);
    struct table_link *link;

    TABLE_FOREACH_MATCH (link, &group->nodes_by_name, hash) {
        struct node *node = container_of(link, struct node, by_name);

        if (rdzv_bytes_equal(blob_bytes(node->name), name))
            return node;
    }

    struct blob *copy = blob_copy(group->job->account, name);
    struct node *node = copy ? account_alloc(group->job->account, sizeof(*node)) : NULL;
    if (!node) {
        blob_unref(copy);
        return NULL;
    }
    *node = (struct node){.next = group->nodes, .name = copy};
    group->nodes = node;
    table_insert(&group->nodes_by_name, &node->by_name, hash);
    return node;
}

static void member_attach(struct member *member, struct client *client)
{
    member->client = client;
    member->host = blob_ref(client->host);
    member->pid = client->pid;
    member->group->held++;
    /* The daemon assigns handles consecutively, so they need no hashing. */
    table_insert(&client->core->members, &member->by_handle, member->handle);
    TAILQ_INSERT_TAIL(&client->members, member, in_client);
    liveness_add_member(member);
}

struct member *group_add_member(struct group *group, uint32_t rank,
                                const struct member_origin *origin)
{
    struct job *job = group->job;
    struct member *member = account_alloc(job->account, sizeof(*member));
    struct blob *membership = blob_new(job->account, RDZV_MEMBERSHIP_SIZE);
    struct node *node = member && membership && make_room_for_a_member(group)
                            ? obtain_node(group, origin->node)
                            : NULL;

    if (!node) {
        blob_unref(membership);
        account_free(member);
        return NULL;
    }
    *member = (struct member){
        .handle = origin->handle ? origin->handle : core_next_number(job->core),
        .group = group,
        .rank = rank,
        .world_rank = origin->world_rank,
        .world = origin->world ? origin->world : group->generation,
        .node = node,
        .peer_timeout_ms = origin->peer_timeout_ms,
        .resume_grace_ms = origin->resume_grace_ms,
        .value = membership,
    };
    group->members[group->member_count++] = member;
    if (group->open_to_joins)
        table_insert(&group->members_by_rank, &member->by_rank, hash_of_rank(group, rank));
    group->present++;
    node->size++;
    if (origin->client)
        member_attach(member, origin->client);
    return member;
}

/* Numbers the nodes. In an any_rank group, it also gives each node's members consecutive ranks. */
static void number_nodes(struct group *group)
{
    uint32_t next_index = 0;
    uint32_t next_rank = 0;

    for (uint32_t i = 0; i < group->size; i++) {
        struct member *member = group->members[i];
        struct node *node = member->node;

        if (node->numbered++ == 0) {
            node->index = next_index++;
            node->first_rank = next_rank;
            next_rank += node->size;
        }
        if (group->any_rank)
            member->rank = node->first_rank + node->numbered - 1;
        if (group->any_rank && member->world_rank < 0)
            member->world_rank = (int32_t)member->rank;
    }
    for (struct node *node = group->nodes; node; node = node->next)
        node->numbered = 0;
}

/* Cycle sort: in a full group, a member's rank is its index. */
static void sort_members_by_rank(struct group *group)
{
    for (uint32_t i = 0; i < group->size; i++) {
        while (group->members[i]->rank != i) {
            struct member *stray = group->members[i];

            group->members[i] = group->members[stray->rank];
            group->members[stray->rank] = stray;
        }
    }
}

static void answer_with_membership(struct member *member)
{
    const struct group *group = member->group;
    struct rdzv_buffer buffer = {.data = member->value->data, .capacity = RDZV_MEMBERSHIP_SIZE};

    rdzv_membership_encode(&buffer, &(struct rdzv_membership){
                                        .group = member->handle,
                                        .generation = group->generation,
                                        .rank = member->rank,
                                        .size = group->size,
                                        .node = member->node->index,
                                        .node_count = (uint32_t)group->nodes_by_name.count,
                                        .local_rank = member->node->numbered++,
                                        .local_size = member->node->size,
                                    });
    member->value->size = RDZV_MEMBERSHIP_SIZE;
    waiter_answer(member->waiter, RDZV_OK, member->value);
    blob_unref(member->value);
    member->value = NULL;
}

void group_seal(struct group *group)
{
    close_to_joins(group);
    sort_members_by_rank(group);
    number_nodes(group);
    sort_members_by_rank(group); /* number_nodes() may have assigned new ranks. */
    group->forming = false;
    group->arrived = 0;
    for (uint32_t rank = 0; rank < group->size; rank++)
        answer_with_membership(group->members[rank]);
}

struct member_origin member_origin_of(const struct member *from)
{
    return (struct member_origin){
        .client = from->client,
        .node = blob_bytes(from->node->name),
        .world_rank = from->world_rank,
        .world = from->world,
        .peer_timeout_ms = from->peer_timeout_ms,
        .resume_grace_ms = from->resume_grace_ms,
    };
}

void member_detach(struct member *member)
{
    struct client *client = member->client;

    liveness_remove_member(member);
    table_remove(&client->core->members, &member->by_handle);
    TAILQ_REMOVE(&client->members, member, in_client);
    member->client = NULL;
    member->group->held--;
}

void group_forget_failed_round(struct group *group, struct failed_round *failed)
{
    TAILQ_REMOVE(&group->failed_rounds, failed, in_group);
    blob_unref(failed->message);
    account_free(failed);
}

void group_forget_failed_rounds(struct group *group)
{
    struct failed_round *next;

    for (struct failed_round *failed = TAILQ_FIRST(&group->failed_rounds); failed; failed = next) {
        next = TAILQ_NEXT(failed, in_group);
        group_forget_failed_round(group, failed);
    }
}

static void release(struct group *group)
{
    for (uint32_t i = 0; i < group->member_count; i++) {
        blob_unref(group->members[i]->value);
        blob_unref(group->members[i]->host);
        account_free(group->members[i]);
    }
    while (group->nodes) {
        struct node *node = group->nodes;

        group->nodes = node->next;
        table_remove(&group->nodes_by_name, &node->by_name);
        blob_unref(node->name);
        account_free(node);
    }
    group_forget_failed_rounds(group);
    account_free(group->members);
    blob_unref(group->old_ranks);
    blob_unref(group->round.label);
    blob_unref(group->failure_message);
    blob_unref(group->attempt);
    blob_unref(group->name);
    account_free(group);
}

void group_free(struct group *group)
{
    struct job *job = group->job;

    close_to_joins(group);
    elastic_remove(group);
    for (uint32_t i = 0; i < group->member_count; i++) {
        if (group->members[i]->client)
            member_detach(group->members[i]);
    }
    if (job->next_to_abort == group)
        job->next_to_abort = TAILQ_NEXT(group, in_job);
    TAILQ_REMOVE(&job->groups, group, in_job);
    release(group);
}

void group_free_discarded(struct core *core, struct group *group)
{
    for (uint32_t i = 0; i < group->member_count; i++) {
        if (group->members[i]->client)
            table_remove(&core->members, &group->members[i]->by_handle);
    }
    table_abandon(&group->members_by_rank);
    release(group);
}

enum rdzv_status member_find(struct client *client, uint64_t handle, struct member **out)
{
    /* An older handle may be a discarded member's, whose freed client had this client's address. */
    const struct member *oldest = TAILQ_FIRST(&client->members);
    bool may_be_ours = oldest && handle >= oldest->handle;
    struct table_link *link = may_be_ours ? table_first(&client->core->members, handle) : NULL;

    *out = link ? container_of(link, struct member, by_handle) : NULL;
    if (*out && (*out)->client == client)
        return RDZV_OK;
    return rdzv_fail(RDZV_ERR_INVALID, "this client is in no group with the handle %llu",
                     (unsigned long long)handle);
}

enum rdzv_status member_find_sealed(struct client *client, uint64_t handle, struct member **out)
{
    enum rdzv_status status = member_find(client, handle, out);

    if (status == RDZV_OK && (*out)->group->forming)
        return rdzv_fail(RDZV_ERR_INVALID, "group \"%s\" is still forming: wait for the join",
                         GROUP_NAME((*out)->group));
    return status;
}

const char *member_describe(char out[MEMBER_TEXT_MAX], const struct member *member)
{
    if (!member_has_rank(member))
        snprintf(out, MEMBER_TEXT_MAX, "a %s (%s, pid %u)",
                 member->group->elastic ? "candidate" : "rank", blob_text(member->host),
                 member->pid);
    else
        snprintf(out, MEMBER_TEXT_MAX, "rank %u (%s, pid %u)", member->rank,
                 blob_text(member->host), member->pid);
    return out;
}
