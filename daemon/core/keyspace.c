/* SPDX-License-Identifier: MIT */
/* Stores entries, their queues and their watches. It wakes nobody. */
#include "daemon/core/keyspace.h"

#include <stdlib.h>

#include "common/text.h"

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

/* Like the table's buckets, hints never outnumber the entries. Without memory there are none. */
static void make_room_for_hints(struct keyspace *keyspace, size_t list_size)
{
    size_t count = MIN(list_size, keyspace->entries.count);

    if (count <= keyspace->hint_count)
        return;
    forget_hints(keyspace);
    keyspace->hints = calloc(count, sizeof(struct entry *));
    keyspace->hint_count = keyspace->hints ? count : 0;
}

/* A job's ranks tend to send the same list one after another, and a good guess needs no hash. */
static struct entry *find_listed(struct keyspace *keyspace, struct key key, size_t position)
{
    if (position >= keyspace->hint_count)
        return keyspace_find(keyspace, key);

    struct entry **hint = &keyspace->hints[position];
    if (!*hint || !is_named(*hint, key))
        *hint = keyspace_find(keyspace, key);
    return *hint;
}

struct entry **keyspace_find_all(struct keyspace *keyspace, const struct rdzv_list *list,
                                 bool by_torch)
{
    struct entry **entries = calloc((size_t)list->count + 1, sizeof(struct entry *));
    struct rdzv_bytes rest = list->encoded;
    struct rdzv_bytes spelling;

    make_room_for_hints(keyspace, list->count);
    for (size_t i = 0; entries && rdzv_item_next(&rest, &spelling); i++)
        entries[i] = find_listed(keyspace, key_from_spelling(spelling, by_torch), i);
    return entries;
}

struct entry *keyspace_obtain(struct keyspace *keyspace, struct key key)
{
    uint64_t hash = siphash(keyspace->secret, key.name);
    struct entry *entry = find(keyspace, key, hash);

    if (entry)
        return entry;
    entry = account_alloc(keyspace->account, sizeof(*entry) + key.name.size);
    if (!entry)
        return NULL;
    *entry = (struct entry){.name_size = (uint32_t)key.name.size, .bare = key.bare};
    memcpy(entry->name, key.name.data, key.name.size);
    table_insert(&keyspace->entries, &entry->by_name, hash);
    return entry;
}

void entry_prune(struct keyspace *keyspace, struct entry *entry)
{
    if (!entry || entry_is_present(entry) || entry->watchers)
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
