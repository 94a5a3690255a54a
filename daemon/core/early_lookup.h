/* SPDX-License-Identifier: MIT */
/*
 * A request runs in one step, and finding or making the entries of 100,000 keys in that step would
 * hold up every other job. So that is done while the request is still arriving, a read at a time.
 * An empty entry shows nowhere, and the request does the same with or without an early look-up.
 */
#pragma once

#include "daemon/core/client.h"
#include "daemon/core/keyspace.h"

struct early_lookup {
    struct lazy_free lazy_free; /* Releases the entries. */
    struct keyspace *keys;
    size_t bytes_seen; /* The caller's: how much of the request it has passed on. */
    bool has_stopped;  /* The caller's too. */
    uint32_t capacity;
    uint32_t count;
    struct entry *entries[]; /* Pinned, in the order of the keys. Any may be NULL. */
};

/** The early look-up of the client's next request, or NULL if that is better run without. */
struct early_lookup *early_lookup_obtain(struct client *client, uint64_t key_count);

/** The next @p count keys of the request have arrived. False if it is better to stop. */
bool early_lookup_add(struct early_lookup *lookup, struct key_list list, uint32_t count,
                      bool makes_entries);

/** Find each key, with or without an early look-up. For free(), or NULL if out of memory. */
struct entry **early_lookup_find_all(const struct client *client, const struct rdzv_list *items);

/** Copy into @p entries what the client's early look-up, if any, has found for @p list. */
void early_lookup_use(const struct client *client, struct key_list list, struct entry **entries);

/** The request has run, or never will. Harmless if the client has no early look-up. */
void early_lookup_end(struct client *client);
