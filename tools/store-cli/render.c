/* SPDX-License-Identifier: MIT */
/* The daemon's status, its list of jobs, and a job's variables. */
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
