/* SPDX-License-Identifier: MIT */
/*
 * The blocking commands on keys, and the commands that end a wait. A wait checks its keys and
 * watches the absent ones in one step, so there is no lost wake-up.
 */
#include <stdlib.h>

#include "common/error.h"
#include "daemon/commands/command.h"
#include "daemon/core/early_lookup.h"
#include "daemon/core/group_failure.h"
#include "daemon/core/job.h"
#include "daemon/core/key_wait.h"
#include "daemon/core/teardown.h"

/* Checks the quota and the journal. Each new name also costs an entry and its lists of watches. */
static enum rdzv_status admit_wait(struct call *call, uint32_t key_count, uint32_t new_names)
{
    const struct rdzv_wire_request *request = call->request;
    enum rdzv_status status = account_admit(
        call->client->account, sizeof(struct waiter) + key_count * sizeof(struct watch) +
                                   new_names * (sizeof(struct entry) + sizeof(struct watchers)) +
                                   request->key.size + request->items.encoded.size);

    return status == RDZV_OK && !call->client->has_torch_waits ? call_reserve_record(call) : status;
}

/* False if out of memory. */
static bool start_waiting(struct call *call, struct entry *const *entries, uint32_t count)
{
    struct waiter *waiter = call_defer(call);

    if (!waiter)
        return false;
    if (!watch_set_enter(waiter, entries, count)) {
        waiter_drop(waiter);
        return false;
    }
    waiter->member = call->member;
    if (call->member)
        LIST_INSERT_HEAD(&call->member->tied_waiters, waiter, in_tied);
    return true;
}

static struct key_list listed_keys(const struct call *call)
{
    return (struct key_list){.rest = call->request->items.encoded,
                             .by_torch = call->client->has_torch_keys};
}

static enum rdzv_status fail_to_wait(struct call *call)
{
    entry_prune(call->job->keys, call_find(call, call->request->key));
    keyspace_prune_all(call->job->keys, listed_keys(call));
    return rdzv_fail_nomem("a wait in the daemon");
}

enum rdzv_status wait_for_key(struct call *call)
{
    enum rdzv_status status = admit_wait(call, 1, 1);

    if (status != RDZV_OK)
        return status;

    struct entry *entry = call_obtain(call, call->request->key);
    return entry && start_waiting(call, &entry, 1) ? RDZV_OK : fail_to_wait(call);
}

enum rdzv_status run_get_wait(struct call *call)
{
    struct entry *entry = call_find(call, call->request->key);

    call->reply.body = blob_ref(entry ? entry->value : NULL);
    return call->reply.body ? RDZV_OK : wait_for_key(call);
}

enum rdzv_status run_pop_wait(struct call *call)
{
    struct entry *entry = call_find(call, call->request->key);

    return entry && entry->queue ? run_pop(call) : wait_for_key(call);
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

static enum rdzv_status wait_for_absent(struct call *call, struct entry **entries)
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
    if (!obtain_absent(call, entries) || !start_waiting(call, entries, absent))
        return fail_to_wait(call);
    return RDZV_OK;
}

enum rdzv_status run_wait(struct call *call)
{
    struct entry **entries = early_lookup_find_all(call->client, &call->request->items);
    enum rdzv_status status =
        entries ? wait_for_absent(call, entries) : rdzv_fail_nomem("a wait in the daemon");

    free(entries);
    return status;
}

/* A cancel or a timeout. Finding no waiter is normal: the reply and the cancel have crossed. */
enum rdzv_status run_give_up(struct call *call)
{
    enum rdzv_status status =
        call->request->op == RDZV_OP_CANCEL ? RDZV_ERR_CANCELLED : RDZV_ERR_TIMEOUT;
    struct waiter *waiter = waiter_find(call->client, (uint64_t)call->request->number);

    call->changed = waiter != NULL;
    if (waiter && waiter_is_for_keys(waiter))
        key_wait_give_up(waiter, status);
    else if (waiter && waiter->member)
        round_give_up(waiter->member, status);
    else if (waiter)
        waiter_answer(waiter, status, NULL);
    return RDZV_OK;
}

enum rdzv_status run_abort_waits(struct call *call)
{
    if (!call->job || !call->job->aborted)
        return rdzv_fail(RDZV_ERR_INVALID, "the client's job has not been aborted");
    job_abort_waits(call->job, MEMBERS_PER_STEP);
    return RDZV_OK;
}
