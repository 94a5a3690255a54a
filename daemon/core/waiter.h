/* SPDX-License-Identifier: MIT */
/* A blocked request, like a blocked client in Redis: a key wait, a rank in a round or a launch. */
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
    struct saved_reply *answer; /* Allocated in advance, so that answering cannot fail. */

    struct member *member;      /* The rank in the round, or the one that a key wait is tied to. */
    LIST_ENTRY(waiter) in_tied; /* This field and the rest are only for key waits. */
    struct watch_set *watching;
    TAILQ_ENTRY(waiter) in_watching;
};

/** Make the waiter that will answer @p request, with its timer running. NULL if out of memory. */
struct waiter *waiter_new(struct client *client, const struct rdzv_wire_request *request);

/** The waiter of the client's request @p id, or NULL. */
struct waiter *waiter_find(struct client *client, uint64_t id);

/** Answer the request, and free the waiter. @p body is borrowed, and may be NULL. */
void waiter_answer(struct waiter *waiter, enum rdzv_status status, struct blob *body);

/** Like waiter_answer(), for an answer with more fields. Its ID is filled in. */
void waiter_reply(struct waiter *waiter, struct reply reply);

/** Free the waiter with no answer. */
void waiter_drop(struct waiter *waiter);

/** Whether the wait holds the job up. A spare's, a launch's and a hung-up client's do not. */
bool waiter_is_live(const struct waiter *waiter);

/** The job's oldest live waiter, or NULL. */
const struct waiter *waiter_oldest_live(const struct job *job);

bool waiter_is_for_keys(const struct waiter *waiter);
