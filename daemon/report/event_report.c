/* SPDX-License-Identifier: MIT */
/* The fields that every event has, and those of each kind. */
#include "daemon/report/event_report.h"

#include "daemon/core/job.h"

/* Each kind's name, and the names of its result and its number, if it has those. */
static const struct {
    const char *name, *result, *number;
} kinds[EVENT_KIND_COUNT] = {
    [EVENT_CREATED] = {"created", NULL, NULL},
    [EVENT_ENDED] = {"ended", "outcome", "lasted_ms"},
    [EVENT_RESET] = {"reset", NULL, NULL},
    [EVENT_ABORTED] = {"aborted", NULL, NULL},
    [EVENT_LAUNCH] = {"launch", NULL, "attempt_number"},
    [EVENT_FAILURE] = {"failure", "status", NULL},
    [EVENT_LOST] = {"lost", NULL, NULL},
    [EVENT_STUCK] = {"stuck", NULL, NULL},
    [EVENT_OUTCOME] = {"outcome", "outcome", "exit_status"},
};

struct rdzv_bytes event_head_name(const struct event *event)
{
    struct rdzv_bytes parent;
    uint64_t number;
    bool is_child = event->instance != event->head_instance &&
                    job_split_child_name(event->job, &parent, &number);

    return is_child ? parent : event->job;
}

static json_t *text_or_null(struct rdzv_bytes text)
{
    return text.size > 0 ? json_stringn(text.data, text.size) : json_null();
}

json_t *report_event(const struct event *event)
{
    const char *result = kinds[event->kind].result, *number = kinds[event->kind].number;
    bool is_child = event->instance != event->head_instance;

    /* clang-format off */
    json_t *report = json_pack("{sI ss ss so so so so sb ss sI}",
        "time_ms", (json_int_t)event->time_ms,
        "event", kinds[event->kind].name,
        "job", event->job.data,
        "parent", is_child ? text_or_null(event_head_name(event)) : json_null(),
        "owner", event->has_owner ? json_integer(event->owner) : json_null(),
        "host", text_or_null(event->host),
        "rank", event->rank >= 0 ? json_integer(event->rank) : json_null(),
        "first_failure", event->is_first,
        "message", event->message.data,
        "events_omitted", (json_int_t)event->omitted);
    /* clang-format on */

    if ((result && json_object_set_new(report, result, text_or_null(event->result)) != 0) ||
        (number && json_object_set_new(report, number, json_integer(event->number)) != 0)) {
        json_decref(report);
        return NULL;
    }
    return report;
}
