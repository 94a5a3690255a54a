/* SPDX-License-Identifier: MIT */
/* The daemon's status, its list of jobs, its history, and a job's variables. */
#include "tools/store-cli/render.h"

#include <string.h>

#include "tools/store-cli/layout.h"

static const struct column status_fields[] = {
    {"version", "version", AS_IS},
    {"uptime", "uptime_ms", AS_DURATION},
    {"jobs", "jobs", AS_IS},
    {"clients", "clients", AS_IS},
    {"memory", "memory", AS_SIZE},
    {"memory limit", "memory_limit", AS_SIZE},
    {0},
};
static const struct column job_columns[] = {
    {"NAME", "name", AS_JOB_NAME},
    {"OWNER", "owner", AS_USER},
    {"AGE", "age_ms", AS_DURATION},
    {"CLIENTS", "clients", AS_IS},
    {"OLDEST WAIT", "oldest_wait_ms", AS_DURATION},
    {"STATE", "state", AS_IS},
    {"HOST", "host", AS_OPTIONAL},
    {"COMMAND", "command", AS_OPTIONAL},
    {0},
};
static const struct column all_job_columns[] = {
    {"NAME", "name", AS_JOB_NAME},
    {"OWNER", "owner", AS_USER},
    {"AGE", "age_ms", AS_DURATION},
    {"STATE", "state", AS_IS},
    {"OUTCOME", "outcome", AS_IS},
    {"FAILED ON", "failed_host", AS_OPTIONAL},
    {"ENDED", "end_time_ms", AS_TIME},
    {"COMMAND", "command", AS_OPTIONAL},
    {0},
};
static const struct column host_columns[] = {
    {"HOST", "host", AS_IS},
    {"FAILED FIRST", "first_failures", AS_IS},
    {"HANGS", "hangs", AS_IS},
    {"JOBS", "jobs", AS_IS},
    {"LAST", "last_time_ms", AS_TIME},
    {"IN JOB", "last_job", AS_OPTIONAL},
    {"WHY", "last_message", AS_OPTIONAL},
    {0},
};

void render_status(struct rdzv_buffer *out, json_t *answer)
{
    for (const struct column *field = status_fields; field->title; field++) {
        rdzv_buffer_printf(out, "%-14s", field->title);
        put_cell(out, field, answer);
        rdzv_buffer_printf(out, "\n");
    }
}

void render_jobs(struct rdzv_buffer *out, json_t *answer)
{
    put_table(out, "", job_columns, answer, "jobs");
}

void render_all_jobs(struct rdzv_buffer *out, json_t *answer)
{
    put_table(out, "", all_job_columns, answer, "jobs");
}

void render_hosts(struct rdzv_buffer *out, json_t *answer)
{
    put_table(out, "", host_columns, answer, "hosts");
}

/* Events are written as they come, so their columns have fixed widths. */
static void put_padded(struct rdzv_buffer *out, json_t *event, const char *field, int width)
{
    int used = (int)put_cell(out, &(struct column){"", field, AS_IS}, event);

    rdzv_buffer_printf(out, "%*s", MAX(width - used, 0) + 2, "");
}

/* What an event has beside its message. Each part is left out if its field is. */
static void put_particulars(struct rdzv_buffer *out, json_t *event)
{
    static const struct column parts[] = {
        {"", "outcome", AS_IS},
        {"exit status ", "exit_status", AS_IS},
        {"after ", "lasted_ms", AS_DURATION},
        {"attempt ", "attempt_number", AS_IS},
    };
    const char *separator = "";

    if (json_is_true(json_object_get(event, "first_failure"))) {
        rdzv_buffer_printf(out, "first failure");
        separator = ", ";
    }
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        const json_t *value = json_object_get(event, parts[i].field);

        if (!value || json_is_null(value))
            continue;
        rdzv_buffer_printf(out, "%s", separator);
        put(out, parts[i].title, event, parts[i].field, parts[i].format);
        separator = ", ";
    }
    if (text_of(event, "message")[0])
        put(out, separator[0] ? ": " : "", event, "message", AS_IS);
    if (strcmp(text_of(event, "event"), "created") == 0 &&
        json_is_integer(json_object_get(event, "owner")))
        put(out, ", for ", event, "owner", AS_USER);
}

void render_event(struct rdzv_buffer *out, json_t *answer)
{
    put(out, "", answer, "time_ms", AS_TIME);
    rdzv_buffer_printf(out, "  ");
    put_padded(out, answer, "job", 16);
    put_padded(out, answer, "event", 7);
    put_padded(out, answer, "host", 10);
    put_particulars(out, answer);
    if (number_of(answer, "events_omitted") > 0)
        rdzv_buffer_printf(out, " (the rate limit dropped %lld before this event)",
                           number_of(answer, "events_omitted"));
    rdzv_buffer_printf(out, "\n");
}

static int append_json(const char *text, size_t size, void *buffer)
{
    rdzv_buffer_append(buffer, text, size);
    return 0;
}

void render_json(struct rdzv_buffer *out, json_t *answer)
{
    if (json_dump_callback(answer, append_json, out, JSON_ENSURE_ASCII) < 0)
        out->failed = true;
    rdzv_buffer_append(out, "\n", 1);
}

/* An allow-list: a rogue server could otherwise set PATH or LD_PRELOAD in the user's shell. */
static bool may_be_exported(const char *name)
{
    static const char *const names[] = {
        "RDZV_JOB",
        "RDZV_ENDPOINT",
        "RDZV_TOKEN",
        "MASTER_ADDR",
        "MASTER_PORT",
        "TORCHELASTIC_USE_AGENT_STORE",
        "DCP_USE_PREFIX_STORE",
    };

    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        if (strcmp(name, names[i]) == 0)
            return true;
    }
    return false;
}

void render_exports(struct rdzv_buffer *out, json_t *answer)
{
    json_t *variables = json_object_get(answer, "env");

    for (void *each = json_object_iter(variables); each;
         each = json_object_iter_next(variables, each)) {
        const char *name = json_object_iter_key(each);
        const char *text = json_string_value(json_object_iter_value(each));

        if (!text || !may_be_exported(name))
            continue;
        rdzv_buffer_printf(out, "export %s='", name);
        for (; *text; text++) {
            if (*text == '\'')
                rdzv_buffer_printf(out, "'\\''");
            else
                rdzv_buffer_append(out, text, 1);
        }
        rdzv_buffer_printf(out, "'\n");
    }
}
