/* SPDX-License-Identifier: MIT */
/* Lays out fields and tables. The daemon has escaped users' bytes already. */
#include "tools/store-cli/layout.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/text.h"
#include "common/units.h"

enum {
    COLUMNS_MAX = 16
};

bool sort_rows(json_t *rows, int (*compare)(const void *, const void *))
{
    size_t count = json_array_size(rows);
    json_t **sorted = calloc(count + 1, sizeof(json_t *));

    if (!sorted)
        return false;
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_incref(json_array_get(rows, i));
    qsort(sorted, count, sizeof(json_t *), compare);
    for (size_t i = 0; i < count; i++)
        json_array_set_new(rows, i, sorted[i]); /* Replacing an item allocates nothing. */
    free(sorted);
    return true;
}

void put_time(struct rdzv_buffer *out, long long unix_ms)
{
    time_t seconds = (time_t)(unix_ms / 1000);
    struct tm local;
    char text[32];
    bool is_known = localtime_r(&seconds, &local) && strftime(text, sizeof(text), "%F %T", &local);

    rdzv_buffer_printf(out, "%s", is_known ? text : "-");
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

long long omitted_from(json_t *object, const char *list_field)
{
    char field[32];

    snprintf(field, sizeof(field), "%s_omitted", list_field);
    return number_of(object, field);
}

bool is_child(json_t *job)
{
    return json_is_string(json_object_get(job, "parent"));
}

void put(struct rdzv_buffer *out, const char *before, json_t *object, const char *field,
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
    else if (format == AS_TIME)
        put_time(out, number);
    else if (format == AS_SIZE)
        put_size(out, number);
    else
        rdzv_buffer_printf(out, "%lld", number);
}

size_t put_cell(struct rdzv_buffer *out, const struct column *column, json_t *row)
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
    bool shown = column->format != AS_OPTIONAL && column->format != AS_TIME;

    for (size_t i = 0; !shown && i < json_array_size(rows); i++) {
        const json_t *value = json_object_get(json_array_get(rows, i), column->field);

        shown = value && !json_is_null(value);
    }
    return shown;
}

void put_table(struct rdzv_buffer *out, const char *indent, const struct column *all,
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
