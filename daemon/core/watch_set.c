/* SPDX-License-Identifier: MIT */
/*
 * Builds and shares watch sets. In PyTorch's all-gather, each of N ranks waits for the same N keys.
 * One shared set needs N watches, where N * N would fill a job's memory at about 10,000 ranks.
 */
#include "daemon/core/watch_set.h"

#include "daemon/core/client.h"
#include "daemon/core/job.h"
#include "daemon/core/waiter.h"

/* A wait for few keys may be for a queue, whose item must wake only one PyTorch client. */
enum {
    MIN_KEYS_TO_SHARE = 16
};

/* A longer set is freed lazily, since one request or one timer can end many waits. */
enum {
    MAX_UNWATCHED_AT_ONCE = 1024
};

static enum watch_kind kind_of(const struct waiter *waiter)
{
    if (waiter->client->has_torch_waits)
        return WATCH_TORCH;

    switch (waiter->op) {
    case RDZV_OP_GET_WAIT:
        return WATCH_VALUE;
    case RDZV_OP_POP_WAIT:
        return WATCH_ITEM;
    default:
        return WATCH_PRESENCE;
    }
}

static bool waits_for_exactly(const struct watch_set *set, struct entry *const *entries,
                              uint32_t count)
{
    /* Comparing with a set that is mostly satisfied would cost far more than the request itself. */
    if (set->unseen != count || set->count / MIN_KEYS_TO_SHARE > count)
        return false;
    for (const struct watch *watch = set->watches; count > 0; watch++) {
        if (!watch->entry)
            continue;
        if (watch->entry != *entries++)
            return false;
        count--;
    }
    return true;
}

/* Only PyTorch's waits share: native replies have serials, which must follow the waits' order. */
static struct watch_set *find_identical_set(enum watch_kind kind, struct entry *const *entries,
                                            uint32_t count)
{
    const struct watch *newest = kind == WATCH_TORCH && count >= MIN_KEYS_TO_SHARE
                                     ? entry_last_watch(entries[0], kind)
                                     : NULL;

    if (!newest || watch_set_is_abandoned(newest->set))
        return NULL;
    return waits_for_exactly(newest->set, entries, count) ? newest->set : NULL;
}

void watch_set_share(struct watch_set *set, struct waiter *waiter)
{
    waiter->watching = set;
    TAILQ_INSERT_TAIL(&set->waiters, waiter, in_watching);
}

/* A key that is listed twice is watched once. False if out of memory. */
static bool add_watch(struct keyspace *keys, struct watch_set *set, struct entry *entry)
{
    const struct watch *newest = entry_last_watch(entry, set->kind);
    struct watch *watch = &set->watches[set->count];

    if (newest && newest->set == set)
        return true;
    watch->set = set;
    if (!entry_watch(keys, entry, set->kind, watch))
        return false;
    set->count++;
    set->unseen++;
    return true;
}

bool watch_set_enter(struct waiter *waiter, struct entry *const *entries, uint32_t count)
{
    struct job *job = waiter->client->job;
    enum watch_kind kind = kind_of(waiter);
    struct watch_set *set = find_identical_set(kind, entries, count);

    if (set) {
        watch_set_share(set, waiter);
        return true;
    }
    set = account_alloc(job->account, sizeof(*set) + count * sizeof(struct watch));
    if (!set)
        return false;
    *set = (struct watch_set){.kind = kind};
    TAILQ_INIT(&set->waiters);
    watch_set_share(set, waiter);
    for (uint32_t i = 0; i < count; i++) {
        if (!add_watch(job->keys, set, entries[i]))
            return false;
    }
    return true;
}

static void unwatch_range(struct keyspace *keys, struct watch_set *set, size_t first, size_t count)
{
    for (size_t i = first; i < first + count; i++) {
        if (set->watches[i].entry)
            entry_unwatch(keys, set->kind, &set->watches[i]);
    }
}

struct lazy_unwatch {
    struct lazy_free lazy_free;
    struct keyspace *keys;
    struct watch_set *set;
};

static void unwatch_some(struct lazy_free *lazy_free, size_t units)
{
    struct lazy_unwatch *unwatch = container_of(lazy_free, struct lazy_unwatch, lazy_free);

    unwatch_range(unwatch->keys, unwatch->set, lazy_free->left, units);
    if (lazy_free->left > 0)
        return;
    account_free(unwatch->set);
    account_free(unwatch);
}

/* False if out of memory. */
static bool unwatch_later(struct job *job, struct watch_set *set)
{
    struct lazy_unwatch *unwatch = account_alloc(job->account, sizeof(*unwatch));

    if (!unwatch)
        return false;
    *unwatch = (struct lazy_unwatch){{.left = set->count, .work = unwatch_some}, job->keys, set};
    SLIST_INSERT_HEAD(&job->core->lazy_frees, &unwatch->lazy_free, in_core);
    return true;
}

void watch_set_leave(struct waiter *waiter)
{
    struct watch_set *set = waiter->watching;
    struct job *job = waiter->client->job;

    if (!set)
        return;
    TAILQ_REMOVE(&set->waiters, waiter, in_watching);
    if (!watch_set_is_abandoned(set))
        return;

    size_t to_visit = set->unseen > 0 ? set->count : 0;
    if (to_visit > MAX_UNWATCHED_AT_ONCE && unwatch_later(job, set))
        return;
    unwatch_range(job->keys, set, 0, to_visit);
    account_free(set);
}
