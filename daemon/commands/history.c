/* SPDX-License-Identifier: MIT */
/* The commands that read the history, and those that only write to it. */
#include "daemon/commands/command.h"
#include "daemon/core/events.h"
#include "daemon/core/job.h"
#include "daemon/report/event_report.h"
#include "daemon/report/json.h"

/* A page takes about a millisecond. */
enum {
    EVENTS_PER_PAGE = 128,
    LOOKS_PER_PAGE = 4096
};

/* As access_may_use(), for a job that may have ended. */
static bool may_see(const struct identity *who, const struct event *event)
{
    switch (who->role) {
    case ROLE_ADMIN:
        return true;
    case ROLE_USER:
        return event->has_owner && event->owner == who->id;
    case ROLE_JOB:
        return event->instance == who->id || event->head_instance == who->id;
    default:
        return false;
    }
}

/* "node7" also means "node7.example.org". */
static bool is_host(struct rdzv_bytes wanted, struct rdzv_bytes host)
{
    return rdzv_starts_with(host, wanted) &&
           (host.size == wanted.size || ((const char *)host.data)[wanted.size] == '.');
}

static bool is_wanted(const struct rdzv_wire_request *request, const struct event *event)
{
    return (int64_t)event->time_ms >= request->second_number &&
           (event->kind == EVENT_ENDED || !(request->flags & RDZV_FLAG_ENDED)) &&
           (request->value.size == 0 || is_host(request->value, event->host)) &&
           (request->key.size == 0 || rdzv_bytes_equal(request->key, event->job) ||
            rdzv_bytes_equal(request->key, event_head_name(event)));
}

enum rdzv_status run_job_log(struct call *call)
{
    const struct rdzv_wire_request *request = call->request;
    const struct history *history = &call->core->history;
    int64_t since_ms = MIN(MAX(request->second_number, 0), INT64_MAX / EVENT_IDS_PER_MS);
    uint64_t cursor = (uint64_t)MAX(MAX(request->number, since_ms * EVENT_IDS_PER_MS - 1), 0);
    const struct event *event = history_after(history, cursor);
    json_t *events = json_array();

    for (int looks = 0;
         event && looks < LOOKS_PER_PAGE && json_array_size(events) < EVENTS_PER_PAGE; looks++) {
        if (may_see(&call->client->identity, event) && is_wanted(request, event))
            report_append(&events, report_event(event));
        cursor = event->id;
        event = history_after(history, cursor);
    }
    return call_answer_json(call, json_pack("{so sI sb}", "events", events, "cursor",
                                            (json_int_t)cursor, "more", event != NULL));
}

enum rdzv_status run_note_hang(struct call *call)
{
    enum rdzv_status status = call_reserve_record(call);

    if (status == RDZV_OK)
        event_note_hang(call->named_job, call->request->culprit.host, call->request->value);
    return status;
}

/* Only a replay runs this. */
enum rdzv_status run_set_clock(struct call *call)
{
    call->core->history.clock_offset_ms = (uint64_t)call->request->number;
    return RDZV_OK;
}
