/* SPDX-License-Identifier: MIT */
/* The set of keys that a wait has yet to see. Waits that lack the same keys may share one set. */
#pragma once

#include "daemon/core/keyspace.h"

struct watch_set {
    TAILQ_HEAD(, waiter) waiters; /* Oldest first. */
    enum watch_kind kind;
    uint32_t unseen; /* How many of the watches are still active. */
    uint32_t count;
    struct watch watches[];
};

/**
 * Make the waiter watch @p count entries, at least one. False if out of memory: the waiter must
 * then be dropped, and the entries pruned.
 */
bool watch_set_enter(struct waiter *waiter, struct entry *const *entries, uint32_t count);

/** Add the waiter to @p set, whose other waiters must all be older. */
void watch_set_share(struct watch_set *set, struct waiter *waiter);

/** Take the waiter out of its set, if it has one. The last waiter to leave frees the set. */
void watch_set_leave(struct waiter *waiter);

/** Whether the set's last waiter has left, so that the set is only waiting to be freed. */
static inline bool watch_set_is_abandoned(const struct watch_set *set)
{
    return TAILQ_EMPTY(&set->waiters);
}
