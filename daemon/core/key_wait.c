/* SPDX-License-Identifier: MIT */
/* A wait checks its keys and watches the absent ones in one step, so it can miss no write. */
#include "daemon/core/key_wait.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/units.h"
#include "daemon/core/client.h"
#include "daemon/core/group.h"
#include "daemon/core/job.h"

/* Finds the rank that the wait is tied to, if any. A group that has failed fails the wait. */
static enum rdzv_status find_tie(const struct call *call, struct member **out)
{
    *out = NULL;
    if (call->request->group == 0)
        return RDZV_OK;

    enum rdzv_status status = member_find_sealed(call->client, call->request->group, out);
    return status == RDZV_OK ? group_check_health((*out)->group) : status;
}

/* A name that is new to the job needs an entry and its lists of watches too. */
static enum rdzv_status admit_wait(struct call *call, uint32_t key_count, uint32_t new_names)
{
    const struct rdzv_wire_request *request = call->request;
    enum rdzv_status status = account_admit(
        call->client->account, sizeof(struct waiter) + key_count * sizeof(struct watch) +
                                   new_names * (sizeof(struct entry) + sizeof(struct watchers)) +
                                   request->key.size + request->items.encoded.size);

    return status == RDZV_OK && !call->client->is_torch ? command_reserve_record(call) : status;
}

/* False if out of memory. */
static bool start_waiting(struct call *call, struct member *tie, struct entry *const *entries,
                          uint32_t count)
{
    struct waiter *waiter = waiter_new(call);

    if (!waiter)
        return false;
    if (!watch_set_enter(waiter, entries, count)) {
        waiter_drop(waiter);
        return false;
    }
    waiter->member = tie;
    if (tie)
        LIST_INSERT_HEAD(&tie->tied_waiters, waiter, in_tied);
    return true;
}

static struct key_list listed_keys(const struct call *call)
{
    return (struct key_list){.rest = call->request->items.encoded,
                             .by_torch = call->client->is_torch};
}

static enum rdzv_status fail_to_wait(struct call *call)
{
    entry_prune(call->job->keys, call_find(call, call->request->key));
    keyspace_prune_all(call->job->keys, listed_keys(call));
    return rdzv_fail_nomem("a wait in the daemon");
}

static enum rdzv_status wait_for_one(struct call *call, struct member *tie)
{
    enum rdzv_status status = admit_wait(call, 1, 1);

    if (status != RDZV_OK)
        return status;

    struct entry *entry = call_obtain(call, call->request->key);
    return entry && start_waiting(call, tie, &entry, 1) ? RDZV_OK : fail_to_wait(call);
}

enum rdzv_status key_wait_for_change(struct call *call)
{
    return wait_for_one(call, NULL);
}

enum rdzv_status run_get_wait(struct call *call)
{
    struct entry *entry = call_find(call, call->request->key);
    struct member *tie;
    enum rdzv_status status = find_tie(call, &tie);

    if (status != RDZV_OK)
        return status;
    return entry && entry->value ? run_get(call) : wait_for_one(call, tie);
}

enum rdzv_status run_pop_wait(struct call *call)
{
    struct entry *entry = call_find(call, call->request->key);
    struct member *tie;
    enum rdzv_status status = find_tie(call, &tie);

    if (status != RDZV_OK)
        return status;
    return entry && entry->queue ? run_pop(call) : wait_for_one(call, tie);
}

/* Leaves an entry for each absent key at the front of @p entries. False if out of memory. */
static bool obtain_absent(struct call *call, struct entry **entries)
{
    struct entry **absent = entries;

    if (!keyspace_obtain_all(call->job->keys, listed_keys(call), entries))
        return false;
    for (uint32_t i = 0; i < call->request->items.count; i++) {
        if (!entry_is_present(entries[i]))
            *absent++ = entries[i];
    }
    return true;
}

static enum rdzv_status wait_for_absent(struct call *call, struct member *tie,
                                        struct entry **entries)
{
    uint32_t absent = 0;
    uint32_t new_names = 0;

    for (uint32_t i = 0; i < call->request->items.count; i++) {
        if (entry_is_present(entries[i]))
            continue;
        absent++;
        new_names += !entries[i] || !entries[i]->watchers;
    }
    if (absent == 0)
        return RDZV_OK;

    enum rdzv_status status = admit_wait(call, absent, new_names);
    if (status != RDZV_OK)
        return status;
    if (!obtain_absent(call, entries) || !start_waiting(call, tie, entries, absent))
        return fail_to_wait(call);
    return RDZV_OK;
}

enum rdzv_status run_wait(struct call *call)
{
    struct member *tie;
    enum rdzv_status status = find_tie(call, &tie);

    if (status != RDZV_OK)
        return status;

    struct entry **entries = call_find_all(call);
    if (!entries)
        return rdzv_fail_nomem("a wait in the daemon");
    status = wait_for_absent(call, tie, entries);
    free(entries);
    return status;
}

static void satisfy_all(struct job *job, struct entry *entry, enum watch_kind kind,
                        struct blob *body)
{
    struct watch *watch;

    while ((watch = entry_first_watch(entry, kind)))
        watch_set_satisfy(job->keys, watch, body);
}

void key_wait_wake_for_value(struct job *job, struct entry *entry)
{
    satisfy_all(job, entry, WATCH_VALUE, entry->value);
    satisfy_all(job, entry, WATCH_PRESENCE, NULL);
    satisfy_all(job, entry, WATCH_TORCH, NULL);
}

static void satisfy_oldest_torch_wait(struct job *job, struct entry *entry)
{
    struct watch *watch;
    bool was_wanted = false;

    while (!was_wanted && (watch = entry_first_watch(entry, WATCH_TORCH))) {
        was_wanted = !watch_set_is_abandoned(watch->set);
        watch_set_satisfy(job->keys, watch, NULL);
    }
}

void key_wait_wake_for_item(struct job *job, struct entry *entry)
{
    satisfy_all(job, entry, WATCH_PRESENCE, NULL);

    struct watch *pop = entry_first_watch(entry, WATCH_ITEM);
    if (pop) {
        struct blob *item = entry_pop(entry);

        watch_set_satisfy(job->keys, pop, item);
        blob_unref(item);
    } else {
        satisfy_oldest_torch_wait(job, entry);
    }
}

const char *key_wait_describe_absent(char out[KEY_WAIT_TEXT_MAX], const struct waiter *waiter)
{
    enum {
        ROOM_FOR_ONE_MORE = 200
    };
    const struct watch_set *set = waiter->watching;
    size_t length = 0;
    uint32_t named = 0;

    for (uint32_t i = 0; i < set->count; i++) {
        const struct entry *entry = set->watches[i].entry;

        if (length + ROOM_FOR_ONE_MORE > KEY_WAIT_TEXT_MAX)
            break;
        if (entry)
            length += (size_t)snprintf(out + length, KEY_WAIT_TEXT_MAX - length, "%s\"%s\"",
                                       named++ ? ", " : "", RDZV_ESCAPED(entry_name(entry)));
    }
    if (named < set->unseen)
        snprintf(out + length, KEY_WAIT_TEXT_MAX - length, " and %u more", set->unseen - named);
    return out;
}

void key_wait_give_up(struct waiter *waiter, enum rdzv_status status)
{
    struct client *client = waiter->client;
    char absent[KEY_WAIT_TEXT_MAX];
    const char *what = waiter->watching->unseen == 1 ? "missing key" : "missing keys";
    struct blob *message =
        blob_printf(client->account, "%s: %s after %s; %s %s", rdzv_op_name(waiter->op),
                    rdzv_strerror(status), RDZV_DURATION(client->core->now_ms - waiter->since_ms),
                    waiter->op == RDZV_OP_POP_WAIT ? "no item in the queue" : what,
                    key_wait_describe_absent(absent, waiter));

    waiter_answer(waiter, status, message);
    blob_unref(message);
}
