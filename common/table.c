/* SPDX-License-Identifier: MIT */
/* Linear hashing. The low bits of a hash index a bucket, with one more bit once it is split. */
#include "common/table.h"

#include <stdbool.h>
#include <stdlib.h>

enum {
    PREFETCHED_LINKS = 3, /* Few chains are longer. */
    SPLITS_AHEAD = 8
};

/* The mask that covers the index of the newest bucket. */
static uint64_t widest_mask(const struct table *table)
{
    return table->splits ? UINT64_MAX >> __builtin_clzll(table->splits) : 0;
}

static struct table_link **bucket_of(struct table *table, uint64_t hash)
{
    uint64_t mask = widest_mask(table);

    if (!table->buckets)
        return &table->only_bucket;
    return &table->buckets[(hash & mask) <= table->splits ? hash & mask : hash & mask >> 1];
}

/* Prefetch the link at @p depth of a chain, whose earlier links should be in the cache by now. */
PREFETCHER prefetch_link(const struct table_link *link, size_t depth)
{
    for (; link && depth > 0; depth--)
        link = link->next;
    if (link)
        __builtin_prefetch(link);
}

static void push(struct table *table, struct table_link *link)
{
    struct table_link **bucket = bucket_of(table, link->hash);

    link->next = *bucket;
    *bucket = link;
}

static bool reserve_bucket(struct table *table)
{
    if (table->buckets && table->splits + 1 < table->capacity)
        return true;

    size_t capacity = table->buckets ? 2 * table->capacity : 8;
    struct table_link **buckets = realloc(table->buckets, capacity * sizeof(struct table_link *));
    if (!buckets)
        return false;
    if (!table->buckets)
        buckets[0] = table->only_bucket;
    table->buckets = buckets;
    table->capacity = capacity;
    return true;
}

/* Buckets are split in order, so the links that later splits will visit are known. */
PREFETCHER prefetch_for_splits(const struct table *table, size_t source)
{
    if (source + (size_t)PREFETCHED_LINKS * SPLITS_AHEAD > table->splits)
        return;
    for (size_t depth = 0; depth < PREFETCHED_LINKS; depth++)
        prefetch_link(table->buckets[source + (PREFETCHED_LINKS - depth) * SPLITS_AHEAD], depth);
}

static void split_one_bucket(struct table *table)
{
    size_t added = ++table->splits;
    size_t source = added & widest_mask(table) >> 1;
    struct table_link *chain = table->buckets[source];

    table->buckets[source] = table->buckets[added] = NULL;
    prefetch_for_splits(table, source);
    while (chain) {
        struct table_link *link = chain;

        chain = link->next;
        push(table, link);
    }
}

void table_insert(struct table *table, struct table_link *link, uint64_t hash)
{
    link->hash = hash;
    push(table, link);
    /* If the bucket array cannot grow, the chains grow longer instead. */
    if (++table->count > table->splits + 1 && reserve_bucket(table))
        split_one_bucket(table);
}

void table_remove(struct table *table, struct table_link *link)
{
    struct table_link **slot = bucket_of(table, link->hash);

    while (*slot != link)
        slot = &(*slot)->next;
    *slot = link->next;
    if (--table->count == 0)
        table_abandon(table);
}

void table_abandon(struct table *table)
{
    free(table->buckets);
    *table = (struct table){0};
}

static struct table_link *skip_to(struct table_link *link, uint64_t hash)
{
    while (link && link->hash != hash)
        link = link->next;
    return link;
}

struct table_link *table_first(struct table *table, uint64_t hash)
{
    return skip_to(*bucket_of(table, hash), hash);
}

struct table_link *table_next(const struct table_link *link)
{
    return skip_to(link->next, link->hash);
}

void table_prefetch(struct table *table, const uint64_t *hashes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        __builtin_prefetch(bucket_of(table, hashes[i]));
    for (size_t depth = 0; depth < PREFETCHED_LINKS; depth++) {
        for (size_t i = 0; i < count; i++)
            prefetch_link(*bucket_of(table, hashes[i]), depth);
    }
}

struct table_link *table_scan(struct table *table, uint64_t *cursor)
{
    struct table_link *chain = *bucket_of(table, *cursor);
    uint64_t mask = widest_mask(table);
    uint64_t bit = mask ^ mask >> 1;

    if (((*cursor & mask) | bit) > table->splits) {
        mask >>= 1;
        bit >>= 1;
    }
    /* Reverse binary iteration, as in Redis's SCAN: the two halves of a split are neighbours. */
    for (*cursor &= mask; *cursor & bit; bit >>= 1)
        *cursor ^= bit;
    *cursor |= bit;
    return chain;
}

struct table_link *table_walk(struct table *table, const struct table_link *link)
{
    if (link && link->next)
        return link->next;
    if (!table->buckets)
        return link ? NULL : table->only_bucket;

    size_t index = link ? (size_t)(bucket_of(table, link->hash) - table->buckets) + 1 : 0;
    while (index <= table->splits && !table->buckets[index])
        index++;
    return index <= table->splits ? table->buckets[index] : NULL;
}
