/* SPDX-License-Identifier: MIT */
/* One job's hash table of keys. A key has an entry while it has a value, a queue or a watch. */
#pragma once

#include <sys/queue.h>

#include "common/table.h"
#include "common/wire.h"
#include "daemon/base/blob.h"
#include "daemon/base/siphash.h"

struct watch_set;

/**
 * A key's name. PyTorch sends "/a" for the native key "a". A name that PyTorch sends without the
 * slash is called bare, and is a different key, which native clients cannot name.
 */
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

/** An iterator over the keys in a request's list of items. */
struct key_list {
    struct rdzv_bytes rest;
    bool by_torch;
    bool has_values; /* A value follows each key. */
};

static inline bool key_list_next(struct key_list *list, struct key *out)
{
    struct rdzv_bytes item;

    if (!rdzv_item_next(&list->rest, &item))
        return false;
    *out = key_from_spelling(item, list->by_torch);
    return !list->has_values || rdzv_item_next(&list->rest, &item);
}

/** What a waiter wants of a key. Each kind has a list, so a write visits only those it wakes. */
enum watch_kind {
    WATCH_VALUE,
    WATCH_PRESENCE, /* A value or an item. */
    WATCH_ITEM,
    WATCH_TORCH, /* A value wakes all such watches, but an item only the oldest. */
    WATCH_KINDS
};

/** One watch set's subscription to one key. */
struct watch {
    TAILQ_ENTRY(watch) in_entry;
    struct entry *entry; /* NULL once the key has been seen. */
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

/** Everything that is stored under one key. A value and a queue can coexist. */
struct entry {
    struct table_link by_name;
    struct blob *value;        /* Each of these three may be NULL. */
    struct queue *queue;       /* Never empty. */
    struct watchers *watchers; /* Never empty. */
    uint32_t name_size;
    uint16_t pins; /* How many early look-ups keep the entry from being pruned. */
    bool bare;
    uint8_t name[];
};

struct keyspace {
    struct account *account;
    const struct siphash_key *secret;
    struct table entries;
    size_t value_count;
    struct entry **hints; /* A look-up cache: the entry at each position of recent key lists. */
    size_t hint_count;

    SLIST_ENTRY(keyspace) discarded;
    uint64_t clearing_cursor;
};

/** NULL if out of memory. Empty it with keyspace_clear_some(), and then account_free() it. */
struct keyspace *keyspace_new(struct account *account, const struct siphash_key *secret);

/** Free up to @p budget entries and items of a key space that nobody watches. True once empty. */
bool keyspace_clear_some(struct keyspace *keyspace, size_t budget);

struct entry *keyspace_find(struct keyspace *keyspace, struct key key);

/** For each key whose hint is right, put the hint in @p entries. Returns how many were right. */
size_t keyspace_match_hints(struct entry *const *hints, size_t hint_count, struct key_list list,
                            struct entry **entries);

/** Keep the entries of one key list as the hints for the next. */
void keyspace_save_hints(struct keyspace *keyspace, struct entry *const *entries, size_t count);

/** keyspace_find() for each key whose slot in @p entries is NULL. */
void keyspace_find_rest(struct keyspace *keyspace, struct key_list list, struct entry **entries);

/** Find or add the entry; NULL if out of memory. If it stays unused, call entry_prune(). */
struct entry *keyspace_obtain(struct keyspace *keyspace, struct key key);

/**
 * keyspace_obtain() for each key whose slot in @p entries is NULL. False if out of memory. If the
 * entries stay unused, call keyspace_prune_all().
 */
bool keyspace_obtain_all(struct keyspace *keyspace, struct key_list list, struct entry **entries);

void keyspace_prune_all(struct keyspace *keyspace, struct key_list list);

/** Free the entry if it is unused. Of the functions below, only entry_unwatch() does so itself. */
void entry_prune(struct keyspace *keyspace, struct entry *entry);

static inline struct rdzv_bytes entry_name(const struct entry *entry)
{
    return rdzv_mem(entry->name, entry->name_size);
}

/** How many entries ahead a loop over scattered entries prefetches. */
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
