/* SPDX-License-Identifier: MIT */
/*
 * Looks up the keys of a long request while the request is still arriving, one read at a time.
 *
 * A request runs atomically, and finding or creating 100,000 entries in that one step would stall
 * every other job. Clients cannot see an empty entry, so this is purely an optimisation.
 */
#pragma once

#include "daemon/core/client.h"
#include "daemon/core/keyspace.h"

struct early_lookup {
    struct lazy_free lazy_free; /* Releases the entries. */
    struct keyspace *keys;
    size_t bytes_seen; /* For the caller: how much of the request it has parsed. */
    bool has_stopped;  /* For the caller: it adds no more keys. */
    uint32_t capacity;
    uint32_t count;
    struct entry *entries[]; /* Pinned, in the order of the keys. Any may be NULL. */
};

/** Find or start the look-up for the client's next request. NULL if it should run without one. */
struct early_lookup *early_lookup_obtain(struct client *client, uint64_t key_count);

/** Look up the request's next @p count keys. False if the caller should add no more. */
bool early_lookup_add(struct early_lookup *lookup, struct key_list list, uint32_t count,
                      bool makes_entries);

/**
 * Look up the keys in @p items, using the early look-up or the hints where possible. Returns an
 * array to free(), with NULL for each key that has no entry, or NULL if out of memory.
 */
struct entry **early_lookup_find_all(const struct client *client, const struct rdzv_list *items);

/** Copy into @p entries what the client's early look-up, if any, has found for @p list. */
void early_lookup_use(const struct client *client, struct key_list list, struct entry **entries);

/** Call this once the request has run, or never will. The client need not have a look-up. */
void early_lookup_end(struct client *client);
