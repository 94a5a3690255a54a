/* SPDX-License-Identifier: MIT */
/* One job's names. A name has an entry while it has a value, a queue, or somebody watching it. */
#pragma once

#include <sys/queue.h>

#include "common/table.h"
#include "common/wire.h"
#include "daemon/base/blob.h"
#include "daemon/base/siphash.h"

struct watch_set;

/** PyTorch writes "/a" for the native "a". A name sent with no slash is bare, and distinct. */
struct key {
    struct rdzv_bytes name;
    bool bare;
};

static inline struct key key_from_spelling(struct rdzv_bytes spelling, bool by_torch)
{
    const char *text = spelling.data;

    if (by_torch && spelling.size > 0 && text[0] == '/')
        return (struct key){rdzv_mem(text + 1, spelling.size - 1), false};
    return (struct key){spelling, by_torch};
}

/** The keys among a request's items. */
struct key_list {
    struct rdzv_bytes rest;
    bool by_torch;
    bool has_values; /* One follows each key. */
};

static inline bool key_list_next(struct key_list *list, struct key *out)
{
    struct rdzv_bytes item;

    if (!rdzv_item_next(&list->rest, &item))
        return false;
    *out = key_from_spelling(item, list->by_torch);
    return !list->has_values || rdzv_item_next(&list->rest, &item);
}

/** What a waiter wants of a name. Each kind has its own list, so a write visits only those it
 * wakes. */
enum watch_kind {
    WATCH_VALUE,
    WATCH_PRESENCE, /* A value or an item. */
    WATCH_ITEM,
    WATCH_TORCH, /* A value wakes all of these, and an item the oldest. */
    WATCH_KINDS
};

struct watch {
    TAILQ_ENTRY(watch) in_entry;
    struct entry *entry; /* NULL once the name has been seen. */
    struct watch_set *set;
};

struct watchers {
    size_t count;
    TAILQ_HEAD(watch_list, watch) of_kind[WATCH_KINDS];
};

struct item {
    STAILQ_ENTRY(item) in_queue;
    struct blob *bytes;
};

struct queue {
    size_t length;
    STAILQ_HEAD(, item) items;
};

struct entry {
    struct table_link by_name;
    struct blob *value;        /* Each of these three may be NULL. */
    struct queue *queue;       /* Never empty. */
    struct watchers *watchers; /* Never empty. */
    uint32_t name_size;
    uint16_t pins; /* Early look-ups that keep it from being pruned. */
    bool bare;
    uint8_t name[];
};

struct keyspace {
    struct account *account;
    const struct siphash_key *secret;
    struct table entries;
    size_t value_count;
    struct entry **hints; /* What recent lists had at each position, or NULL. */
    size_t hint_count;

    SLIST_ENTRY(keyspace) discarded;
    uint64_t clearing_cursor;
};

/** NULL if out of memory. Empty it with keyspace_clear_some(), and then account_free() it. */
struct keyspace *keyspace_new(struct account *account, const struct siphash_key *secret);

/** Free up to @p budget entries and items of a key space that nobody watches. True once empty. */
bool keyspace_clear_some(struct keyspace *keyspace, size_t budget);

struct entry *keyspace_find(struct keyspace *keyspace, struct key key);

/** Where the hint at a key's position is its entry, put it in @p entries. Returns how often. */
size_t keyspace_match_hints(struct entry *const *hints, size_t hint_count, struct key_list list,
                            struct entry **entries);

/** Make what a list has found the hints for the next one. */
void keyspace_save_hints(struct keyspace *keyspace, struct entry *const *entries, size_t count);

/** keyspace_find() for each key whose place in @p entries is NULL. */
void keyspace_find_rest(struct keyspace *keyspace, struct key_list list, struct entry **entries);

/** Find or add the entry; NULL if out of memory. If it stays unused, call entry_prune(). */
struct entry *keyspace_obtain(struct keyspace *keyspace, struct key key);

/**
 * keyspace_obtain() for each key whose place in @p entries is NULL. False if out of memory. If they
 * stay unused, call keyspace_prune_all().
 */
bool keyspace_obtain_all(struct keyspace *keyspace, struct key_list list, struct entry **entries);

void keyspace_prune_all(struct keyspace *keyspace, struct key_list list);

/** Free the entry if nothing is left in it. Of the functions below, only entry_unwatch() calls
 * this. */
void entry_prune(struct keyspace *keyspace, struct entry *entry);

static inline struct rdzv_bytes entry_name(const struct entry *entry)
{
    return rdzv_mem(entry->name, entry->name_size);
}

/** How many places ahead a walk over scattered entries prefetches. */
enum {
    PREFETCH_AHEAD = 16
};

/** Accepts NULL. */
PREFETCHER entry_prefetch(const struct entry *entry)
{
    if (entry) {
        __builtin_prefetch(entry);
        __builtin_prefetch(entry->name);
    }
}

static inline bool entry_is_present(const struct entry *entry)
{
    return entry && (entry->value || entry->queue);
}

/** Takes over the reference to @p value. NULL deletes. */
void entry_set_value(struct keyspace *keyspace, struct entry *entry, struct blob *value);

/** Takes a reference to @p bytes. False if out of memory. */
bool entry_push(struct keyspace *keyspace, struct entry *entry, struct blob *bytes);

/** Hands over the oldest item of an entry that has a queue. */
struct blob *entry_pop(struct entry *entry);

/** False if out of memory. */
bool entry_watch(struct keyspace *keyspace, struct entry *entry, enum watch_kind kind,
                 struct watch *watch);

void entry_unwatch(struct keyspace *keyspace, enum watch_kind kind, struct watch *watch);

/** The oldest watch of that kind, or NULL. */
static inline struct watch *entry_first_watch(const struct entry *entry, enum watch_kind kind)
{
    return entry->watchers ? TAILQ_FIRST(&entry->watchers->of_kind[kind]) : NULL;
}

static inline struct watch *entry_last_watch(const struct entry *entry, enum watch_kind kind)
{
    return entry->watchers ? TAILQ_LAST(&entry->watchers->of_kind[kind], watch_list) : NULL;
}
