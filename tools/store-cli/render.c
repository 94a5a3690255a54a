/* SPDX-License-Identifier: MIT */
/* Lays out reports and tables. The daemon has escaped users' bytes already. */
#include "tools/store-cli/render.h"

#include <pwd.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "common/units.h"

enum {
    COLUMNS_MAX = 10
};

enum format {
    AS_IS,
    AS_DURATION,
    AS_TIMEOUT, /* A duration, for which null means "never". */
    AS_SIZE,
    AS_QUOTED_LIST,
    AS_RANKS, /* Of a list of a launcher's ranks, their numbers. */
    AS_PIDS,  /* Of the same list, their pids. */
    AS_USER,
    AS_JOB_NAME, /* A child's is indented. */
    AS_OPTIONAL, /* As is, in a column that is left out if no row has a text for it. */
};

/* A list of columns ends with a NULL title. */
struct column {
    const char *title;
    const char *field;
    enum format format;
};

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
static const struct column child_columns[] = {
    {"NAME", "name", AS_IS},       {"AGE", "age_ms", AS_DURATION},
    {"CLIENTS", "clients", AS_IS}, {"OLDEST WAIT", "oldest_wait_ms", AS_DURATION},
    {"STATE", "state", AS_IS},     {0},
};
static const struct column launcher_columns[] = {
    {"NODE", "node", AS_IS},          {"HOST", "host", AS_IS},        {"PID", "pid", AS_IS},
    {"ATTEMPT", "attempt", AS_IS},    {"AGE", "age_ms", AS_DURATION}, {"RANKS", "ranks", AS_RANKS},
    {"THEIR PIDS", "ranks", AS_PIDS}, {"COMMAND", "command", AS_IS},  {0},
};
static const struct column member_columns[] = {
    {"RANK", "rank", AS_IS},
    {"HOST", "host", AS_IS},
    {"PID", "pid", AS_IS},
    {"STATE", "state", AS_IS},
    {"LAST CONTACT", "last_contact_ms", AS_DURATION},
    {"DOING", "doing", AS_IS},
    {0},
};
static const struct column wait_columns[] = {
    {"WAITED", "waited_ms", AS_DURATION},
    {"HOST", "host", AS_IS},
    {"PID", "pid", AS_IS},
    {"CALL", "op", AS_IS},
    {"ABSENT KEYS", "keys", AS_QUOTED_LIST},
    {0},
};

static long long number_of(json_t *object, const char *field)
{
    return json_integer_value(json_object_get(object, field));
}

/* Whatever the daemon sent, no control character reaches the terminal. */
static void put_string(struct rdzv_buffer *out, json_t *string)
{
    const char *text = json_is_string(string) ? json_string_value(string) : "-";

    for (; *text; text++)
        rdzv_buffer_append(out, *text >= ' ' && *text <= '~' ? text : "?", 1);
}

static void put_size(struct rdzv_buffer *out, long long bytes)
{
    const char *unit = "KMGTPE";
    double scaled = (double)bytes / 1024;

    if (bytes < 1024) {
        rdzv_buffer_printf(out, "%lld bytes", bytes);
        return;
    }
    for (; scaled >= 1024; unit++)
        scaled /= 1024;
    rdzv_buffer_printf(out, "%.1f%c", scaled, *unit);
}

static void put_user(struct rdzv_buffer *out, long long id)
{
    const struct passwd *user = getpwuid((uid_t)id);

    if (user)
        rdzv_buffer_printf(out, "%s", RDZV_ESCAPED(rdzv_str(user->pw_name)));
    else
        rdzv_buffer_printf(out, "%lld", id);
}

static void put_quoted_list(struct rdzv_buffer *out, json_t *list, long long omitted)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        rdzv_buffer_printf(out, "%s\"", i > 0 ? ", " : "");
        put_string(out, json_array_get(list, i));
        rdzv_buffer_printf(out, "\"");
    }
    if (omitted > 0)
        rdzv_buffer_printf(out, " and %lld more", omitted);
}

/* One field of each item, in the list's order, such as "4-7,12". */
static void put_ranges(struct rdzv_buffer *out, json_t *list, const char *field, long long omitted)
{
    size_t count = json_array_size(list);

    for (size_t i = 0; i < count; i++) {
        long long first = number_of(json_array_get(list, i), field), last = first;

        rdzv_buffer_printf(out, "%s%lld", i > 0 ? "," : "", first);
        while (i + 1 < count && last < INT32_MAX &&
               number_of(json_array_get(list, i + 1), field) == last + 1) {
            last++;
            i++;
        }
        if (last > first)
            rdzv_buffer_printf(out, "-%lld", last);
    }
    if (omitted > 0)
        rdzv_buffer_printf(out, "%s%lld more", count > 0 ? " and " : "", omitted);
    else if (count == 0)
        rdzv_buffer_printf(out, "-");
}

static long long omitted_from(json_t *object, const char *list_field)
{
    char field[32];

    snprintf(field, sizeof(field), "%s_omitted", list_field);
    return number_of(object, field);
}

static bool is_child(json_t *job)
{
    return json_is_string(json_object_get(job, "parent"));
}

/* Writes @p before, and then the field. */
static void put(struct rdzv_buffer *out, const char *before, json_t *object, const char *field,
                enum format format)
{
    json_t *value = json_object_get(object, field);
    long long number = json_integer_value(value);

    rdzv_buffer_printf(out, "%s", before);
    if (format == AS_JOB_NAME && is_child(object))
        rdzv_buffer_printf(out, "  ");
    if (format == AS_QUOTED_LIST)
        put_quoted_list(out, value, omitted_from(object, field));
    else if (format == AS_RANKS || format == AS_PIDS)
        put_ranges(out, value, format == AS_RANKS ? "rank" : "pid", omitted_from(object, field));
    else if (format == AS_TIMEOUT && json_is_null(value))
        rdzv_buffer_printf(out, "never");
    else if (!json_is_integer(value))
        put_string(out, value);
    else if (format == AS_DURATION || format == AS_TIMEOUT)
        rdzv_buffer_printf(out, "%s", RDZV_DURATION((uint64_t)number));
    else if (format == AS_USER)
        put_user(out, number);
    else if (format == AS_SIZE)
        put_size(out, number);
    else
        rdzv_buffer_printf(out, "%lld", number);
}

/* A NULL row is the heading. Returns the cell's width. */
static size_t put_cell(struct rdzv_buffer *out, const struct column *column, json_t *row)
{
    size_t start = out->size;

    if (row)
        put(out, "", row, column->field, column->format);
    else
        rdzv_buffer_printf(out, "%s", column->title);
    return out->size - start;
}

static size_t column_width(const struct column *column, json_t *rows)
{
    struct rdzv_buffer scratch = {0};
    size_t width = strlen(column->title);

    for (size_t i = 0; i < json_array_size(rows); i++) {
        size_t cell = put_cell(&scratch, column, json_array_get(rows, i));

        width = MAX(width, cell);
    }
    rdzv_buffer_free(&scratch);
    return width;
}

static bool is_shown(const struct column *column, json_t *rows)
{
    bool shown = column->format != AS_OPTIONAL;

    for (size_t i = 0; !shown && i < json_array_size(rows); i++)
        shown = json_is_string(json_object_get(json_array_get(rows, i), column->field));
    return shown;
}

static void put_table(struct rdzv_buffer *out, const char *indent, const struct column *all,
                      json_t *object, const char *field)
{
    json_t *rows = json_object_get(object, field);
    struct column columns[COLUMNS_MAX] = {0};
    size_t widths[COLUMNS_MAX] = {0};

    for (size_t i = 0; all->title; all++) {
        if (is_shown(all, rows)) {
            widths[i] = column_width(all, rows);
            columns[i++] = *all;
        }
    }
    for (size_t line = 0; line <= json_array_size(rows); line++) {
        json_t *row = line > 0 ? json_array_get(rows, line - 1) : NULL;

        rdzv_buffer_printf(out, "%s", indent);
        for (size_t i = 0; columns[i].title; i++) {
            size_t width = put_cell(out, &columns[i], row);

            if (columns[i + 1].title)
                rdzv_buffer_printf(out, "%*s", (int)(widths[i] - width) + 2, "");
        }
        rdzv_buffer_printf(out, "\n");
    }
    if (omitted_from(object, field) > 0)
        rdzv_buffer_printf(out, "%sand %lld more\n", indent, omitted_from(object, field));
}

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

static void put_verdict(struct rdzv_buffer *out, json_t *report)
{
    json_t *lines = json_object_get(report, "verdict");

    for (size_t i = 0; i < json_array_size(lines); i++) {
        put_string(out, json_array_get(lines, i));
        rdzv_buffer_printf(out, "\n");
    }
}

/* The failure's message numbers the rank within its group, so add the world rank if it differs. */
static void put_world_rank(struct rdzv_buffer *out, json_t *failure)
{
    json_t *rank = json_array_get(json_object_get(failure, "ranks"), 0);
    json_t *world_rank = json_object_get(failure, "world_rank");

    if (rank && json_is_integer(world_rank) && !json_equal(rank, world_rank))
        rdzv_buffer_printf(out, " (its rank %lld is world rank %lld)", json_integer_value(rank),
                           json_integer_value(world_rank));
}

static void put_outcome(struct rdzv_buffer *out, json_t *report)
{
    json_t *outcome = json_object_get(report, "last_outcome");

    if (!json_is_object(outcome))
        return;
    put(out, "\n  last outcome, ", outcome, "age_ms", AS_DURATION);
    put(out, " ago: ", outcome, "outcome", AS_IS);
    if (number_of(outcome, "exit_status") != 0)
        put(out, " with status ", outcome, "exit_status", AS_IS);
    if (!json_equal(json_object_get(outcome, "job"), json_object_get(report, "name")))
        put(out, " in ", outcome, "job", AS_IS);
    put(out, " (launcher on ", outcome, "host", AS_IS);
    put(out, ", pid ", outcome, "pid", AS_IS);
    rdzv_buffer_printf(out, ")");
    if (json_string_length(json_object_get(outcome, "message")) > 0)
        put(out, ": ", outcome, "message", AS_IS);
}

static void put_summary(struct rdzv_buffer *out, json_t *report)
{
    json_t *failure = json_object_get(report, "last_failure");
    json_t *launch = json_object_get(report, "launch");

    put(out, "\njob ", report, "name", AS_IS);
    put(out, ": ", report, "state", AS_IS);
    if (is_child(report))
        put(out, ", child of ", report, "parent", AS_IS);
    put(out, ", owner ", report, "owner", AS_USER);
    put(out, ", age ", report, "age_ms", AS_DURATION);
    if (launch) {
        put(out, "\n  in the daemon of launch ", launch, "pid", AS_IS);
        put(out, ", at ", launch, "endpoint", AS_IS);
    }
    put(out, "\n  clients ", report, "clients", AS_IS);
    put(out, ", keys ", report, "keys", AS_IS);
    put(out, ", memory ", report, "memory", AS_SIZE);
    if (number_of(report, "torch_port") > 0)
        put(out, ", PyTorch port ", report, "torch_port", AS_IS);
    put(out, "\n  ttl ", report, "ttl_ms", AS_TIMEOUT);
    put(out, ", peer-timeout ", report, "peer_timeout_ms", AS_TIMEOUT);
    put(out, ", resume-grace ", report, "resume_grace_ms", AS_TIMEOUT);
    if (json_is_object(failure)) {
        put(out, "\n  last failure, ", failure, "age_ms", AS_DURATION);
        put(out, " ago: ", failure, "message", AS_IS);
        put_world_rank(out, failure);
    }
    put_outcome(out, report);
    if (number_of(report, "unanswered_probes") > 0)
        put(out, "\n  members that did not answer just now: ", report, "unanswered_probes", AS_IS);
    rdzv_buffer_printf(out, "\n");
}

static void put_group(struct rdzv_buffer *out, json_t *group)
{
    put(out, "\ngroup \"", group, "name", AS_IS);
    put(out, "\": ", group, "state", AS_IS);
    put(out, ", size ", group, "size", AS_IS);
    put(out, ", generation ", group, "generation", AS_IS);
    if (json_string_length(json_object_get(group, "attempt")) > 0)
        put(out, ", attempt ", group, "attempt", AS_IS);
    if (json_is_string(json_object_get(group, "failure")))
        put(out, "\n  failure: ", group, "failure", AS_IS);
    put_world_rank(out, json_object_get(group, "failure_detail"));
    rdzv_buffer_printf(out, "\n");
    put_table(out, "  ", member_columns, group, "members");
}

static void put_groups_and_waits(struct rdzv_buffer *out, json_t *report)
{
    json_t *groups = json_object_get(report, "groups");

    for (size_t i = 0; i < json_array_size(groups); i++)
        put_group(out, json_array_get(groups, i));
    if (omitted_from(report, "groups") > 0)
        rdzv_buffer_printf(out, "\nand %lld more groups\n", omitted_from(report, "groups"));
    if (json_array_size(json_object_get(report, "waits")) > 0) {
        rdzv_buffer_printf(out, "\nwaits for keys\n");
        put_table(out, "  ", wait_columns, report, "waits");
    }
}

static void put_job(struct rdzv_buffer *out, json_t *report)
{
    json_t *at_abort = json_object_get(report, "at_abort");

    put_summary(out, report);
    if (json_array_size(json_object_get(report, "launchers")) > 0) {
        rdzv_buffer_printf(out, "\nlaunchers\n");
        put_table(out, "  ", launcher_columns, report, "launchers");
    }
    put_groups_and_waits(out, report);
    if (json_is_object(at_abort)) {
        rdzv_buffer_printf(out, "\nJust before the abort:\n");
        put_verdict(out, at_abort);
        put_groups_and_waits(out, at_abort);
    }
}

/* The verdict covers the children. The daemon gives detail for the first few of them. */
void render_job(struct rdzv_buffer *out, json_t *answer)
{
    json_t *children = json_object_get(answer, "children");

    put_verdict(out, answer);
    put_job(out, answer);
    if (json_array_size(children) > 0) {
        rdzv_buffer_printf(out, "\nchildren\n");
        put_table(out, "  ", child_columns, answer, "children");
    }
    for (size_t i = 0; i < json_array_size(children); i++) {
        if (json_object_get(json_array_get(children, i), "groups"))
            put_job(out, json_array_get(children, i));
    }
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
