/* SPDX-License-Identifier: MIT */
/* The names that a wait for keys has yet to see. Waits that lack the same names may share one. */
#pragma once

#include "daemon/core/keyspace.h"

struct watch_set {
    TAILQ_HEAD(, waiter) waiters; /* Oldest first. */
    enum watch_kind kind;
    uint32_t unseen;
    uint32_t count;
    struct watch watches[];
};

/**
 * Make the waiter watch @p count entries, at least one. False if out of memory: the waiter must
 * then be dropped, and the entries pruned.
 */
bool watch_set_enter(struct waiter *waiter, struct entry *const *entries, uint32_t count);

/** Make the waiter, which must be the newest, wait for what @p set has yet to see. */
void watch_set_share(struct watch_set *set, struct waiter *waiter);

/** Harmless if the waiter watches nothing. */
void watch_set_leave(struct waiter *waiter);

/** Whether its last waiter has left. It then only waits to be freed. */
static inline bool watch_set_is_abandoned(const struct watch_set *set)
{
    return TAILQ_EMPTY(&set->waiters);
}
