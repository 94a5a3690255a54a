/* SPDX-License-Identifier: MIT */
/* Creates, pins and releases the entries of a request that is still arriving. */
#include "daemon/core/early_lookup.h"

#include <stdlib.h>

#include "daemon/base/heap.h"
#include "daemon/core/job.h"

enum {
    MIN_KEYS = 32 * 1024, /* Fewer keys take a few milliseconds at most. */
    /* The request is not admitted yet, so a job that is near its quota gets no early look-up. */
    HEADROOM_PER_KEY = 512,
    /* About what the request will allocate besides the entry: a watch and its lists, or a value. */
    LATER_BYTES_PER_KEY = 160,
};

static bool has_headroom(const struct keyspace *keys, uint64_t key_count, size_t name_bytes)
{
    return account_admit(keys->account, key_count * HEADROOM_PER_KEY + 2 * name_bytes) == RDZV_OK;
}

struct early_lookup *early_lookup_obtain(struct client *client, uint64_t key_count)
{
    struct keyspace *keys = client->job->keys;

    if (client->early_lookup || key_count < MIN_KEYS ||
        key_count > client->core->settings->max_request_keys || !has_headroom(keys, key_count, 0))
        return client->early_lookup;
    client->early_lookup = account_alloc(keys->account, sizeof(struct early_lookup) +
                                                            key_count * sizeof(struct entry *));
    if (client->early_lookup)
        *client->early_lookup =
            (struct early_lookup){.keys = keys, .capacity = (uint32_t)key_count};
    return client->early_lookup;
}

bool early_lookup_add(struct early_lookup *lookup, struct key_list list, uint32_t count,
                      bool makes_entries)
{
    struct keyspace *keys = lookup->keys;
    struct entry **added = &lookup->entries[lookup->count];
    bool has_memory = true;

    if (count > lookup->capacity - lookup->count ||
        !has_headroom(keys, lookup->capacity, lookup->bytes_seen + list.rest.size))
        return false;
    memset(added, 0, count * sizeof(struct entry *));
    /* A list that starts like the last one is probably the same, and the hints will resolve it. */
    if (lookup->count == 0 && count > 0 && keys->hint_count >= lookup->capacity &&
        keyspace_match_hints(keys->hints, count, list, added) == count)
        return false;

    if (makes_entries)
        has_memory = keyspace_obtain_all(keys, list, added);
    else
        keyspace_find_rest(keys, list, added);
    lookup->count += count;
    /* Pre-fault memory now, or page faults would take most of the time of running the request. */
    if (makes_entries)
        pages_prefault(account_pages(keys->account), (size_t)lookup->count * LATER_BYTES_PER_KEY,
                       HEAP_REGION_SIZE);
    for (uint32_t i = 0; i < count; i++) {
        if (added[i] && added[i]->pins < UINT16_MAX) {
            added[i]->pins++;
            blob_prefetch(added[i]->value);
        } else {
            added[i] = NULL;
        }
    }
    return has_memory;
}

void early_lookup_use(const struct client *client, struct key_list list, struct entry **entries)
{
    if (client->early_lookup)
        keyspace_match_hints(client->early_lookup->entries, client->early_lookup->count, list,
                             entries);
}

struct entry **early_lookup_find_all(const struct client *client, const struct rdzv_list *items)
{
    struct keyspace *keys = client->job->keys;
    const struct key_list list = {.rest = items->encoded, .by_torch = client->has_torch_keys};
    struct entry **entries = calloc((size_t)items->count + 1, sizeof(struct entry *));

    if (!entries)
        return NULL;
    /* A job's ranks tend to send the same list, and a hint that matches saves the hashing. */
    if (client->early_lookup && client->early_lookup->count > 0)
        early_lookup_use(client, list, entries);
    else if (keyspace_match_hints(keys->hints, keys->hint_count, list, entries) == items->count)
        return entries;
    keyspace_find_rest(keys, list, entries);
    keyspace_save_hints(keys, entries, items->count);
    return entries;
}

static void release_some(struct lazy_free *lazy_free, size_t units)
{
    struct early_lookup *lookup = container_of(lazy_free, struct early_lookup, lazy_free);

    for (size_t i = lazy_free->left; i < lazy_free->left + units; i++) {
        if (lookup->entries[i])
            lookup->entries[i]->pins--;
        entry_prune(lookup->keys, lookup->entries[i]);
    }
    if (lazy_free->left == 0)
        account_free(lookup);
}

/* Entries that the request has used are unpinned now. Freeing the rest is slow, so it is lazy. */
void early_lookup_end(struct client *client)
{
    struct early_lookup *lookup = client->early_lookup;
    uint32_t unused = 0;

    if (!lookup)
        return;
    client->early_lookup = NULL;
    for (uint32_t i = 0; i < lookup->count; i++) {
        struct entry *entry = lookup->entries[i];

        if (i + PREFETCH_AHEAD < lookup->count)
            entry_prefetch(lookup->entries[i + PREFETCH_AHEAD]);
        if (entry && (entry_is_present(entry) || entry->watchers))
            entry->pins--;
        else if (entry)
            lookup->entries[unused++] = entry;
    }
    lookup->lazy_free = (struct lazy_free){.left = unused, .work = release_some};
    if (unused > 0)
        SLIST_INSERT_HEAD(&client->core->lazy_frees, &lookup->lazy_free, in_core);
    else
        account_free(lookup);
}
