/* SPDX-License-Identifier: MIT */
/* A request that is not answered yet: a wait for keys, or a rank in a join, a round or a shrink. */
#pragma once

#include "daemon/core/state.h"
#include "daemon/core/watch_set.h"

struct waiter {
    struct client *client;
    struct table_link by_id;
    TAILQ_ENTRY(waiter) in_client;
    TAILQ_ENTRY(waiter) in_job;
    uint64_t id;
    uint16_t op;
    uint64_t since_ms;
    uint64_t overdue_ms; /* When its timer first fired, or RDZV_NEVER. */
    struct timer timer;
    struct saved_reply *answer;

    struct member *member;      /* The rank that waits, or the one that a key wait is tied to. */
    LIST_ENTRY(waiter) in_tied; /* Of a key wait only, like all that follows. */
    struct watch_set *watching;
    TAILQ_ENTRY(waiter) in_watching;
};

/** Make the waiter that will answer @p request, with its timer running. NULL if out of memory. */
struct waiter *waiter_new(struct client *client, const struct rdzv_wire_request *request);

/** The waiter of the client's request @p id, or NULL. */
struct waiter *waiter_find(struct client *client, uint64_t id);

/** Answer the request, and free the waiter. @p body is borrowed, and may be NULL. */
void waiter_answer(struct waiter *waiter, enum rdzv_status status, struct blob *body);

/** Free the waiter with no answer. */
void waiter_drop(struct waiter *waiter);

/** The wait of a process that has died lingers with its client, and would only mislead. */
bool waiter_is_live(const struct waiter *waiter);

/** NULL if the job has none. */
const struct waiter *waiter_oldest_live(const struct job *job);

bool waiter_is_for_keys(const struct waiter *waiter);
