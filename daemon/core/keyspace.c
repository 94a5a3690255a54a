/* SPDX-License-Identifier: MIT */
/* Stores entries, their queues and their watches. Waking the waiters is left to key_wait.c. */
#include "daemon/core/keyspace.h"

#include <stdlib.h>

#include "common/text.h"

enum {
    BATCH_KEYS = 32
};

struct keyspace *keyspace_new(struct account *account, const struct siphash_key *secret)
{
    struct keyspace *keyspace = account_alloc(account, sizeof(*keyspace));

    if (keyspace)
        *keyspace = (struct keyspace){.account = account, .secret = secret};
    return keyspace;
}

bool keyspace_clear_some(struct keyspace *keyspace, size_t budget)
{
    for (; budget > 0 && keyspace->entries.count > 0; budget--) {
        uint64_t next_cursor = keyspace->clearing_cursor;
        struct table_link *link = table_scan(&keyspace->entries, &next_cursor);

        if (!link) {
            keyspace->clearing_cursor = next_cursor;
            continue;
        }

        struct entry *entry = container_of(link, struct entry, by_name);
        if (entry->queue)
            blob_unref(entry_pop(entry));
        entry_set_value(keyspace, entry, NULL);
        entry_prune(keyspace, entry);
    }
    return keyspace->entries.count == 0;
}

static inline bool is_named(const struct entry *entry, struct key key)
{
    return entry->bare == key.bare && rdzv_bytes_equal(entry_name(entry), key.name);
}

static struct entry *find(struct keyspace *keyspace, struct key key, uint64_t hash)
{
    struct table_link *link;

    TABLE_FOREACH_MATCH (link, &keyspace->entries, hash) {
        struct entry *entry = container_of(link, struct entry, by_name);

        if (is_named(entry, key))
            return entry;
    }
    return NULL;
}

struct entry *keyspace_find(struct keyspace *keyspace, struct key key)
{
    return find(keyspace, key, siphash(keyspace->secret, key.name));
}

static void forget_hints(struct keyspace *keyspace)
{
    free(keyspace->hints);
    keyspace->hints = NULL;
    keyspace->hint_count = 0;
}

/* Hints never outnumber the entries, which bounds their memory. A failed calloc() leaves none. */
static void make_room_for_hints(struct keyspace *keyspace, size_t list_size)
{
    size_t count = MIN(list_size, keyspace->entries.count);

    if (count <= keyspace->hint_count)
        return;
    forget_hints(keyspace);
    keyspace->hints = calloc(count, sizeof(struct entry *));
    keyspace->hint_count = keyspace->hints ? count : 0;
}

static struct entry *obtain(struct keyspace *keyspace, struct key key, uint64_t hash)
{
    struct entry *entry = find(keyspace, key, hash);

    if (entry)
        return entry;
    entry = account_alloc(keyspace->account, sizeof(*entry) + key.name.size);
    if (!entry)
        return NULL;
    *entry = (struct entry){.name_size = (uint32_t)key.name.size, .bare = key.bare};
    if (key.name.size > 0)
        memcpy(entry->name, key.name.data, key.name.size);
    table_insert(&keyspace->entries, &entry->by_name, hash);
    return entry;
}

struct entry *keyspace_obtain(struct keyspace *keyspace, struct key key)
{
    return obtain(keyspace, key, siphash(keyspace->secret, key.name));
}

/* Batched prefetching: look-ups in a large table are cache misses, which a batch overlaps. */
struct batch {
    size_t count;
    struct key keys[BATCH_KEYS];
    uint64_t hashes[BATCH_KEYS];
    struct entry **results[BATCH_KEYS];
};

typedef struct entry *look_up_fn(struct keyspace *keyspace, struct key key, uint64_t hash);

/* Returns whether every key had an entry. */
static bool run_batch(struct keyspace *keyspace, struct batch *batch, look_up_fn *look_up)
{
    bool has_all = true;

    table_prefetch(&keyspace->entries, batch->hashes, batch->count);
    for (size_t i = 0; i < batch->count; i++) {
        *batch->results[i] = look_up(keyspace, batch->keys[i], batch->hashes[i]);
        has_all &= *batch->results[i] != NULL;
    }
    batch->count = 0;
    return has_all;
}

/* Looks up the keys whose slot in @p entries is NULL. Returns whether every slot is now filled. */
static bool fill_in(struct keyspace *keyspace, struct key_list list, look_up_fn *look_up,
                    struct entry **entries)
{
    struct batch batch;
    struct key key;
    bool has_all = true;

    for (batch.count = 0; key_list_next(&list, &key); entries++) {
        if (*entries)
            continue;
        batch.keys[batch.count] = key;
        batch.hashes[batch.count] = siphash(keyspace->secret, key.name);
        batch.results[batch.count] = entries;
        if (++batch.count == BATCH_KEYS)
            has_all &= run_batch(keyspace, &batch, look_up);
    }
    return run_batch(keyspace, &batch, look_up) && has_all;
}

size_t keyspace_match_hints(struct entry *const *hints, size_t hint_count, struct key_list list,
                            struct entry **entries)
{
    size_t taken = 0;
    struct key key;

    for (size_t i = 0; i < hint_count && key_list_next(&list, &key); i++) {
        if (i + PREFETCH_AHEAD < hint_count)
            entry_prefetch(hints[i + PREFETCH_AHEAD]);
        if (hints[i] && is_named(hints[i], key)) {
            entries[i] = hints[i];
            taken++;
        }
    }
    return taken;
}

void keyspace_save_hints(struct keyspace *keyspace, struct entry *const *entries, size_t count)
{
    make_room_for_hints(keyspace, count);
    if (keyspace->hints)
        memcpy(keyspace->hints, entries, MIN(count, keyspace->hint_count) * sizeof(struct entry *));
}

void keyspace_find_rest(struct keyspace *keyspace, struct key_list list, struct entry **entries)
{
    fill_in(keyspace, list, find, entries);
}

bool keyspace_obtain_all(struct keyspace *keyspace, struct key_list list, struct entry **entries)
{
    return fill_in(keyspace, list, obtain, entries);
}

/* Looks each key up again, because a repeated key has one entry, which the first prune frees. */
void keyspace_prune_all(struct keyspace *keyspace, struct key_list list)
{
    for (struct key key; key_list_next(&list, &key);)
        entry_prune(keyspace, keyspace_find(keyspace, key));
}

void entry_prune(struct keyspace *keyspace, struct entry *entry)
{
    if (!entry || entry_is_present(entry) || entry->watchers || entry->pins > 0)
        return;
    forget_hints(keyspace);
    table_remove(&keyspace->entries, &entry->by_name);
    account_free(entry);
}

void entry_set_value(struct keyspace *keyspace, struct entry *entry, struct blob *value)
{
    keyspace->value_count += value != NULL;
    keyspace->value_count -= entry->value != NULL;
    blob_unref(entry->value);
    entry->value = value;
}

bool entry_push(struct keyspace *keyspace, struct entry *entry, struct blob *bytes)
{
    struct item *item = account_alloc(keyspace->account, sizeof(*item));

    if (!item)
        return false;
    if (!entry->queue) {
        entry->queue = account_zalloc(keyspace->account, sizeof(*entry->queue));
        if (!entry->queue) {
            account_free(item);
            return false;
        }
        STAILQ_INIT(&entry->queue->items);
    }
    item->bytes = blob_ref(bytes);
    STAILQ_INSERT_TAIL(&entry->queue->items, item, in_queue);
    entry->queue->length++;
    return true;
}

struct blob *entry_pop(struct entry *entry)
{
    struct item *item = STAILQ_FIRST(&entry->queue->items);
    struct blob *bytes = item->bytes;

    STAILQ_REMOVE_HEAD(&entry->queue->items, in_queue);
    account_free(item);
    if (--entry->queue->length == 0) {
        account_free(entry->queue);
        entry->queue = NULL;
    }
    return bytes;
}

bool entry_watch(struct keyspace *keyspace, struct entry *entry, enum watch_kind kind,
                 struct watch *watch)
{
    if (!entry->watchers) {
        entry->watchers = account_zalloc(keyspace->account, sizeof(*entry->watchers));
        if (!entry->watchers)
            return false;
        for (int each = 0; each < WATCH_KINDS; each++)
            TAILQ_INIT(&entry->watchers->of_kind[each]);
    }
    watch->entry = entry;
    TAILQ_INSERT_TAIL(&entry->watchers->of_kind[kind], watch, in_entry);
    entry->watchers->count++;
    return true;
}

void entry_unwatch(struct keyspace *keyspace, enum watch_kind kind, struct watch *watch)
{
    struct entry *entry = watch->entry;

    TAILQ_REMOVE(&entry->watchers->of_kind[kind], watch, in_entry);
    watch->entry = NULL;
    if (--entry->watchers->count == 0) {
        account_free(entry->watchers);
        entry->watchers = NULL;
        entry_prune(keyspace, entry);
    }
}
