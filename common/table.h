/* SPDX-License-Identifier: MIT */
/*
 * An intrusive hash table that grows by splitting one bucket per insertion (linear hashing), so
 * there is never a pause to rehash. Insertion cannot fail. Callers hash and compare their own keys.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Forces inlining: gcc drops calls to a function that only prefetches, as having no effect. */
#define PREFETCHER static inline __attribute__((always_inline)) void

struct table_link {
    struct table_link *next;
    uint64_t hash;
};

/** All zeroes is an empty table, and an empty table holds no memory. */
struct table {
    struct table_link **buckets; /* NULL while there is only one. */
    struct table_link *only_bucket;
    size_t splits; /* One less than the buckets in use. */
    size_t capacity;
    size_t count;
};

void table_insert(struct table *table, struct table_link *link, uint64_t hash);
void table_remove(struct table *table, struct table_link *link);

/** Empty the table at once, without visiting its links. */
void table_abandon(struct table *table);

/** The first link with this hash, or NULL. */
struct table_link *table_first(struct table *table, uint64_t hash);

/** The next link with the same hash, or NULL. */
struct table_link *table_next(const struct table_link *link);

#define TABLE_FOREACH_MATCH(link, table, hash) \
    for ((link) = table_first(table, hash); link; (link) = table_next(link))

/** Prefetch the chains for a batch of a few dozen look-ups, so that their cache misses overlap. */
void table_prefetch(struct table *table, const uint64_t *hashes, size_t count);

/**
 * Scan one bucket. The table may change between calls. Start with a cursor of 0, which is 0 again
 * at the end. A link that is in the table for the whole scan is seen exactly once.
 * @return The bucket's chain, which may be empty.
 */
struct table_link *table_scan(struct table *table, uint64_t *cursor);

/** The link after @p link, or the first if @p link is NULL. The table must not change in a walk. */
struct table_link *table_walk(struct table *table, const struct table_link *link);

#define TABLE_FOREACH(link, table) \
    for ((link) = table_walk(table, NULL); link; (link) = table_walk(table, link))
