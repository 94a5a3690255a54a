/* SPDX-License-Identifier: MIT */
/* The non-blocking commands on queues. */
#include "common/error.h"
#include "daemon/commands/command.h"
#include "daemon/core/job.h"
#include "daemon/core/key_wait.h"

enum rdzv_status run_push(struct call *call)
{
    struct job *job = call->job;
    struct entry *entry = call_obtain(call, call->request->key);
    struct blob *item = blob_copy(job->account, call->request->value);
    bool pushed = entry && item && entry_push(job->keys, entry, item);

    blob_unref(item);
    if (!pushed) {
        entry_prune(job->keys, entry);
        return rdzv_fail_nomem("an item in the daemon");
    }
    key_wait_wake_for_item(job, entry);
    return RDZV_OK;
}

enum rdzv_status run_pop(struct call *call)
{
    struct entry *entry = call_find(call, call->request->key);

    if (!entry || !entry->queue)
        return rdzv_fail(RDZV_ERR_NOT_FOUND, "pop: job %s has no item in the queue \"%s\"",
                         call->job->name, RDZV_ESCAPED(call->request->key));
    call->reply.number = (int64_t)entry->queue->length;
    call->reply.body = entry_pop(entry);
    entry_prune(call->job->keys, entry);
    return RDZV_OK;
}

enum rdzv_status run_queue_length(struct call *call)
{
    struct entry *entry = call_find(call, call->request->key);

    call->reply.number = entry && entry->queue ? (int64_t)entry->queue->length : 0;
    return RDZV_OK;
}
