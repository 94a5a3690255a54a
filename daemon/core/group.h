/* SPDX-License-Identifier: MIT */
/*
 * One generation of a group, and its members. It forms, is sealed when full, may fail, and is freed
 * when no client holds a member of it any more.
 */
#pragma once

#include "daemon/core/client.h"

enum {
    GROUP_SIZE_MAX = 64 * 1024 * 1024
};

enum member_state {
    MEMBER_PRESENT,
    MEMBER_LEFT,
    MEMBER_LOST
};

/** What a rank last said of its collectives. */
struct progress {
    uint64_t entered, finished;
    uint64_t age_ms; /* Of the call, at that time. */
    uint64_t heard_ms;
    char call[24];
};

struct node {
    struct table_link by_name;
    struct node *next;
    uint32_t size;
    uint32_t index, first_rank, numbered; /* Worked out by the seal. */
    struct blob *name;
};

struct member {
    struct table_link by_handle;
    uint64_t handle;
    struct group *group;
    struct table_link by_rank; /* While its group is open to joins. */
    uint32_t rank;
    int32_t world_rank; /* The rank that its user knows it by, or -1. */
    struct node *node;

    struct client *client; /* NULL once it has let go. A lost rank's client may live on. */
    TAILQ_ENTRY(member) in_client;
    struct blob *host;
    uint32_t pid;
    enum member_state state;
    uint64_t peer_timeout_ms;
    uint64_t resume_grace_ms;

    struct waiter *waiter; /* In the join, the open round or the shrink. */
    LIST_HEAD(, waiter) tied_waiters;
    uint64_t rounds_entered;
    struct blob *value; /* Its part in the open round; until the seal, room for its membership. */
    int64_t color, key;
    struct progress progress;
};

/** The round that is being collected. All who have arrived asked for the same as the first. */
struct open_round {
    uint16_t op;
    uint32_t first_rank;
    int64_t root;
    uint64_t size;
    uint64_t value_bytes;
    struct blob *label;
};

/** Kept for the ranks that have yet to reach it. */
struct failed_round {
    TAILQ_ENTRY(failed_round) in_group;
    uint64_t number;
    uint32_t latecomers;
    enum rdzv_status status;
    struct blob *message;
};

struct group {
    struct job *job;
    TAILQ_ENTRY(group) in_job;
    uint64_t generation;
    struct blob *name, *attempt;
    uint32_t size;
    struct table nodes_by_name;
    struct node *nodes;

    bool forming;
    bool any_rank;
    bool open_to_joins;
    struct table_link in_forming;
    struct table members_by_rank; /* While it is open to joins. */

    /* The join and a shrink are rounds too, and one at most is in progress. */
    uint32_t arrived;
    uint64_t round_since_ms;
    uint64_t rounds_ended;
    struct open_round round;
    TAILQ_HEAD(, failed_round) failed_rounds;

    uint32_t present;
    uint32_t held;                  /* Members that a client still holds. */
    struct member *earliest_leaver; /* Of those that left, the one that had done least. */
    enum rdzv_status failure;
    struct blob *failure_message;

    /* By rank once it is sealed. Until then, only those that have come, in any order. */
    struct member **members;
    uint32_t member_count;
};

/** What a new member takes from its join, or from its membership of an older group. */
struct member_origin {
    struct client *client;
    struct rdzv_bytes node;
    int32_t world_rank;
    uint64_t peer_timeout_ms;
    uint64_t resume_grace_ms;
    uint64_t handle; /* 0, except in a snapshot. Only there may the client be NULL. */
};

#define GROUP_NAME(group) RDZV_ESCAPED(blob_bytes((group)->name))

/** An empty, forming group that no join can find yet. NULL if out of memory. */
struct group *group_new(struct job *job, struct rdzv_bytes name, struct rdzv_bytes attempt,
                        uint32_t size);

/** Let joins of the same name and attempt find the forming group. */
void group_open_to_joins(struct group *group);

/** The group that is open to these joins, or NULL. */
struct group *group_find_open(struct job *job, struct rdzv_bytes name, struct rdzv_bytes attempt);

/** The member of a group that is open to joins, or NULL. */
struct member *group_find_member(struct group *group, uint32_t rank);

/** Put a forming group's members in the order of their ranks, which means nothing to the group. */
void group_sort_members(const struct group *group);

/** Add a rank that a forming group lacks. NULL if out of memory. */
struct member *group_add_member(struct group *group, uint32_t rank,
                                const struct member_origin *origin);

/** Number the nodes of a full group, and answer each member's waiter with its membership. */
void group_seal(struct group *group);

/** Free a group in which nobody waits. */
void group_free(struct group *group);

/** Free a group whose job and clients have let go of it, and may be gone. */
void group_free_discarded(struct core *core, struct group *group);

void group_forget_failed_round(struct group *group, struct failed_round *failed);
void group_forget_failed_rounds(struct group *group);

/** Find the member that @p client holds under @p handle. */
enum rdzv_status member_find(struct client *client, uint64_t handle, struct member **out);

/** The same, for a request: it refuses a handle that was guessed before the group was sealed. */
enum rdzv_status member_find_sealed(struct client *client, uint64_t handle, struct member **out);

/** Take the member from its client. It stays in the group, for messages to name. */
void member_detach(struct member *member);

/** One that asked for any rank has none until the seal. */
static inline bool member_has_rank(const struct member *member)
{
    return !(member->group->forming && member->group->any_rank);
}

enum {
    MEMBER_TEXT_MAX = 224
};

/** "rank 2 (node7, pid 4711)". Returns @p out. */
const char *member_describe(char out[MEMBER_TEXT_MAX], const struct member *member);

#define MEMBER_NAME(member) member_describe((char[MEMBER_TEXT_MAX]){0}, member)
