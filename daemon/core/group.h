/* SPDX-License-Identifier: MIT */
/*
 * One generation of a group of ranks, like an MPI communicator. It forms as ranks join, is sealed
 * when it is full, and may fail later. It is freed once no client holds any of its members.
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

/** A rank's progress through its collectives, as of its last heartbeat. */
struct progress {
    uint64_t entered, finished; /* How many collectives it has entered, and finished. */
    uint64_t age_ms;            /* How long the latest call had been running at heard_ms. */
    uint64_t heard_ms;
    uint64_t idle_ms;
    struct rdzv_message_wait message;
    char call[24];
};

/** The ranks of a group that are on one host. */
struct node {
    struct table_link by_name;
    struct node *next;
    uint32_t size;
    uint32_t index, first_rank, numbered; /* Computed when the group is sealed. */
    struct blob *name;
};

/** One rank of one group. Requests name it by its handle. */
struct member {
    struct table_link by_handle;
    uint64_t handle;
    struct group *group;
    struct table_link by_rank; /* While its group is open to joins. */
    uint32_t rank;
    int32_t world_rank; /* The rank that the user knows this process by, or -1. */
    uint64_t world;     /* The generation that gave it that rank. Only diagnoses use it. */
    struct node *node;

    struct client *client; /* NULL once detached. A lost rank's client may live on. */
    TAILQ_ENTRY(member) in_client;
    struct blob *host;
    uint32_t pid;
    enum member_state state;
    uint64_t peer_timeout_ms;
    uint64_t resume_grace_ms;

    struct waiter *waiter; /* Its wait in the join, the open round or the shrink; or NULL. */
    LIST_HEAD(, waiter) tied_waiters; /* Waits for keys that fail if the group does. */
    uint64_t rounds_entered;
    struct blob *value; /* Its data in the open round; until sealed, a buffer for the reply. */
    int64_t color, key; /* Its arguments to a split, as in MPI_Comm_split(). */
    struct progress progress;
};

/** The round in progress. Each rank's arguments must match those of the first to arrive. */
struct open_round {
    uint16_t op;
    uint32_t first_rank;
    int64_t root;
    uint64_t size;
    uint64_t value_bytes;
    struct blob *label;
};

/** A round's failure, kept for its latecomers: the ranks that have yet to enter that round. */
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
    struct blob *old_ranks; /* After a split or a shrink, a u32 for each rank; else NULL. */

    bool forming;
    bool any_rank; /* The daemon assigns the ranks, when it seals the group. */
    bool open_to_joins;
    struct table_link in_forming;
    struct table members_by_rank; /* While it is open to joins. */

    struct elastic *elastic; /* Of which it is the running generation or a candidate; or NULL. */
    TAILQ_ENTRY(group) in_elastic;
    bool has_returned; /* It is a candidate, whose member comes from the last generation. */

    /* The join and a shrink count as rounds too. At most one round is in progress. */
    uint32_t arrived;
    uint64_t round_since_ms;
    uint64_t rounds_ended;
    struct open_round round;
    TAILQ_HEAD(, failed_round) failed_rounds;

    uint32_t present;               /* Members that have neither left nor been lost. */
    uint32_t held;                  /* Members that a client still holds. */
    struct member *earliest_leaver; /* Of the members that left, the one with the fewest calls. */
    enum rdzv_status failure;
    struct blob *failure_message;

    /* Indexed by rank once the group is sealed. Until then, the members so far, in any order. */
    struct member **members;
    uint32_t member_count;
};

/** What a new member takes from its join, or from its membership of an older group. */
struct member_origin {
    struct client *client;
    struct rdzv_bytes node;
    int32_t world_rank;
    uint64_t world; /* 0 for the new group itself. */
    uint64_t peer_timeout_ms;
    uint64_t resume_grace_ms;
    uint64_t handle; /* 0 for a new one. Only a snapshot gives a handle, or a NULL client. */
};

#define GROUP_NAME(group) RDZV_ESCAPED(blob_bytes((group)->name))

/** An empty, forming group that no join can find yet. NULL if out of memory. */
struct group *group_new(struct job *job, struct rdzv_bytes name, struct rdzv_bytes attempt,
                        uint32_t size);

/** Let joins of the same name and attempt find the forming group. */
void group_open_to_joins(struct group *group);

/** The group that is open to these joins, or NULL. */
struct group *group_find_open(struct job *job, struct rdzv_bytes name, struct rdzv_bytes attempt);

/** The member with @p rank in a group that is open to joins, or NULL. */
struct member *group_find_member(struct group *group, uint32_t rank);

/** The member with the lowest rank, in a group that has one. */
const struct member *group_lowest_member(const struct group *group);

/** Sort a forming group's members by rank. Their order is not state, hence the const. */
void group_sort_members(const struct group *group);

/** Add a rank that a forming group lacks. NULL if out of memory. */
struct member *group_add_member(struct group *group, uint32_t rank,
                                const struct member_origin *origin);

/** Number the nodes of a full group, and answer each member's waiter with its membership. */
void group_seal(struct group *group);

/** Free a group that has no waiters. */
void group_free(struct group *group);

/** Free a discarded group, without touching its job and clients, which may be freed already. */
void group_free_discarded(struct core *core, struct group *group);

void group_forget_failed_round(struct group *group, struct failed_round *failed);
void group_forget_failed_rounds(struct group *group);

/** Find the member that @p client holds under @p handle. */
enum rdzv_status member_find(struct client *client, uint64_t handle, struct member **out);

/** Like member_find(), but refuses a forming group, whose handles a client can only guess. */
enum rdzv_status member_find_sealed(struct client *client, uint64_t handle, struct member **out);

/** What a member of a new group takes from @p from. */
struct member_origin member_origin_of(const struct member *from);

/** Detach the member from its client. It stays in the group, so that messages can name it. */
void member_detach(struct member *member);

/** A member that asked for any rank has none until the group is sealed. */
static inline bool member_has_rank(const struct member *member)
{
    return !(member->group->forming && member->group->any_rank);
}

static inline bool member_is_present_on(const struct member *member, const struct node *node)
{
    return member->node == node && member->state == MEMBER_PRESENT;
}

enum {
    MEMBER_TEXT_MAX = 224
};

/** "rank 2 (node7, pid 4711)". Returns @p out. */
const char *member_describe(char out[MEMBER_TEXT_MAX], const struct member *member);

#define MEMBER_NAME(member) member_describe((char[MEMBER_TEXT_MAX]){0}, member)
