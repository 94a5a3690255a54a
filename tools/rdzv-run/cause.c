/* SPDX-License-Identifier: MIT */
/* Asks the daemon for the job's last failure, and decides whether it belongs to this attempt. */
#include "tools/rdzv-run/cause.h"

#include <stdio.h>

#include "common/clock.h"
#include "tools/diagnose/json_fields.h"
#include "tools/rdzv-run/report.h"

/* An absent daemon must not hold up the stopping of the ranks. */
enum {
    SHOW_TIMEOUT_MS = 1000
};

static bool field_is(const json_t *failure, const char *name, const char *text)
{
    const char *value = json_string_value(json_object_get(failure, name));

    return value && strcmp(value, text) == 0;
}

/*
 * Containers reuse pids, so the host must match. A rank that was merely late has not failed yet.
 * Of ranks that were lost together, the pid is only the lowest one's.
 */
static pid_t local_failed_pid(const json_t *failure)
{
    if (!field_is(failure, "host", own_host_name()) ||
        field_is(failure, "status", rdzv_status_name(RDZV_ERR_TIMEOUT)) ||
        (field_is(failure, "status", rdzv_status_name(RDZV_ERR_PEER_LOST)) &&
         json_array_size(json_object_get(failure, "ranks")) > 1))
        return 0;
    return (pid_t)number_of(failure, "pid");
}

static void describe(const json_t *failure, char out[RDZV_ERRMSG_MAX])
{
    const char *message = json_string_value(json_object_get(failure, "message"));
    const json_t *rank = json_array_get(json_object_get(failure, "ranks"), 0);
    const json_t *world_rank = json_object_get(failure, "world_rank");
    char aside[80] = "";

    if (rank && json_is_integer(world_rank) && !json_equal(rank, world_rank))
        snprintf(aside, sizeof(aside), " (its rank %lld is world rank %lld)",
                 json_integer_value(rank), json_integer_value(world_rank));
    snprintf(out, RDZV_ERRMSG_MAX, "%s%s", message ? message : "", aside);
}

static struct culprit culprit_of(const json_t *failure)
{
    const json_t *rank = json_object_get(failure, "world_rank");

    return culprit_at(json_string_value(json_object_get(failure, "host")),
                      json_is_integer(rank) ? (int)json_integer_value(rank) : -1);
}

struct cause cause_find(const struct attempt_job *job)
{
    struct cause cause = {0};
    json_t *answer = daemon_show_job(job->daemon, job->name, SHOW_TIMEOUT_MS);
    const json_t *failure = json_object_get(answer, "last_failure");

    if (json_is_false(json_object_get(failure, "regrouped"))) {
        cause.is_known = field_is(failure, "attempt", job->tag);
        /* Ranks may choose a tag of their own. Their pids then still show whose failure it is. */
        if (cause.is_known ||
            (uint64_t)number_of(failure, "age_ms") <= rdzv_now_ms() - job->since_ms)
            cause.pid = local_failed_pid(failure);
    }
    if (cause.is_known) {
        describe(failure, cause.message);
        cause.culprit = culprit_of(failure);
    }
    json_decref(answer);
    return cause;
}
