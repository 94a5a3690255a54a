/* SPDX-License-Identifier: MIT */
/* Makes, pins and releases the entries of a request that is arriving. */
#include "daemon/core/early_lookup.h"

#include <stdlib.h>

#include "daemon/base/heap.h"
#include "daemon/core/job.h"

enum {
    WORTH_A_PREVIEW = 32 * 1024, /* Keys. Fewer take some milliseconds at most. */
    /* The request has yet to be admitted, so a job that is near a limit does without. */
    HEADROOM_PER_KEY = 512,
    /* About what the request will allocate besides the entry: a watch and its lists, or a value. */
    LATER_BYTES_PER_KEY = 160,
};

static bool has_headroom(const struct keyspace *keys, uint64_t key_count, size_t name_bytes)
{
    return account_admit(keys->account, key_count * HEADROOM_PER_KEY + 2 * name_bytes) == RDZV_OK;
}

struct preview *preview_obtain(struct client *client, uint64_t key_count)
{
    struct keyspace *keys = client->job->keys;

    if (client->preview || key_count < WORTH_A_PREVIEW ||
        key_count > client->core->settings->max_request_keys || !has_headroom(keys, key_count, 0))
        return client->preview;
    client->preview =
        account_alloc(keys->account, sizeof(struct preview) + key_count * sizeof(struct entry *));
    if (client->preview)
        *client->preview = (struct preview){.keys = keys, .capacity = (uint32_t)key_count};
    return client->preview;
}

bool preview_add(struct preview *preview, struct key_list list, uint32_t count, bool makes_entries)
{
    struct keyspace *keys = preview->keys;
    struct entry **added = &preview->entries[preview->count];
    bool has_memory = true;

    if (count > preview->capacity - preview->count ||
        !has_headroom(keys, preview->capacity, preview->bytes_seen + list.rest.size))
        return false;
    memset(added, 0, count * sizeof(struct entry *));
    /* A list that begins like the last one is probably the same, and then needs no look-ups. */
    if (preview->count == 0 && count > 0 && keys->hint_count >= preview->capacity &&
        keyspace_take_hints(keys->hints, count, list, added) == count)
        return false;

    if (makes_entries)
        has_memory = keyspace_obtain_all(keys, list, added);
    else
        keyspace_find_rest(keys, list, added);
    preview->count += count;
    /* Page faults would otherwise be most of the request's one step. */
    if (makes_entries)
        pages_prefault(account_pages(keys->account), (size_t)preview->count * LATER_BYTES_PER_KEY,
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

void preview_use(const struct client *client, struct key_list list, struct entry **entries)
{
    if (client->preview)
        keyspace_take_hints(client->preview->entries, client->preview->count, list, entries);
}

struct entry **preview_find_all(const struct client *client, const struct rdzv_list *items)
{
    struct keyspace *keys = client->job->keys;
    const struct key_list list = {.rest = items->encoded, .by_torch = client->is_torch};

    if (!client->preview || client->preview->count == 0)
        return keyspace_find_all(keys, items, client->is_torch);

    struct entry **entries = calloc((size_t)items->count + 1, sizeof(struct entry *));
    if (entries) {
        preview_use(client, list, entries);
        keyspace_find_rest(keys, list, entries);
        keyspace_keep_hints(keys, entries, items->count);
    }
    return entries;
}

static void release_some(struct chore *chore, size_t units)
{
    struct preview *preview = container_of(chore, struct preview, chore);

    for (size_t i = chore->left; i < chore->left + units; i++) {
        if (preview->entries[i])
            preview->entries[i]->pins--;
        entry_prune(preview->keys, preview->entries[i]);
    }
    if (chore->left == 0)
        account_free(preview);
}

/* Unpinning what the request has put to use is quick. Freeing the rest is not. */
void preview_end(struct client *client)
{
    struct preview *preview = client->preview;
    uint32_t unused = 0;

    if (!preview)
        return;
    client->preview = NULL;
    for (uint32_t i = 0; i < preview->count; i++) {
        struct entry *entry = preview->entries[i];

        if (i + PREFETCH_AHEAD < preview->count)
            entry_prefetch(preview->entries[i + PREFETCH_AHEAD]);
        if (entry && (entry_is_present(entry) || entry->watchers))
            entry->pins--;
        else if (entry)
            preview->entries[unused++] = entry;
    }
    preview->chore = (struct chore){.left = unused, .work = release_some};
    if (unused > 0)
        SLIST_INSERT_HEAD(&client->core->chores, &preview->chore, in_core);
    else
        account_free(preview);
}
