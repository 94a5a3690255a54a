/* SPDX-License-Identifier: MIT */
/* Helpers that the command handlers share. */
#include "daemon/commands/command.h"

#include "common/error.h"
#include "daemon/core/early_lookup.h"
#include "daemon/core/job.h"
#include "daemon/core/waiter.h"
#include "daemon/report/json.h"

enum {
    OVERHEAD_PER_REQUEST = 512
};

size_t call_size(const struct call *call)
{
    const struct rdzv_wire_request *request = call->request;

    if (request->op == RDZV_OP_LAUNCH)
        return OVERHEAD_PER_REQUEST + request->launch.pids.size + request->launch.command.size;
    if (request->op == RDZV_OP_JOB_OUTCOME)
        return OVERHEAD_PER_REQUEST + request->key.size + request->value.size +
               request->culprit.host.size;
    return OVERHEAD_PER_REQUEST + request->key.size + request->value.size + request->expected.size +
           request->items.encoded.size;
}

enum rdzv_status call_reserve_record(const struct call *call)
{
    struct recorder *recorder = call->core->recorder;

    return recorder ? recorder->reserve(recorder, call_size(call), call->frees) : RDZV_OK;
}

struct entry *call_find(const struct call *call, struct rdzv_bytes spelling)
{
    return keyspace_find(call->job->keys,
                         key_from_spelling(spelling, call->client->has_torch_keys));
}

struct entry *call_obtain(const struct call *call, struct rdzv_bytes spelling)
{
    return keyspace_obtain(call->job->keys,
                           key_from_spelling(spelling, call->client->has_torch_keys));
}

struct waiter *call_defer(struct call *call)
{
    struct waiter *waiter = waiter_new(call->client, call->request);

    call->deferred |= waiter != NULL;
    return waiter;
}

enum rdzv_status call_answer_json(struct call *call, json_t *json)
{
    call->reply.body = report_to_blob(call->client->account, json);
    return call->reply.body ? RDZV_OK : rdzv_fail_nomem("an answer in the daemon");
}
