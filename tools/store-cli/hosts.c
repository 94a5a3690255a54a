/* SPDX-License-Identifier: MIT */
/* A tally has a row for each host. Until it is ranked, a row's "jobs" is the set of their names. */
#include "tools/store-cli/hosts.h"

#include <stdlib.h>
#include <string.h>

#include "tools/store-cli/layout.h"

static json_t *obtain_row(json_t *tally, const char *host)
{
    if (!json_object_get(tally, host))
        json_object_set_new(
            tally, host,
            json_pack("{ss si si s{}}", "host", host, "first_failures", 0, "hangs", 0, "jobs"));
    return json_object_get(tally, host);
}

static bool copy_field(json_t *row, const char *name, json_t *event, const char *field)
{
    return json_object_set(row, name, json_object_get(event, field)) == 0;
}

bool hosts_count(json_t *tally, json_t *event)
{
    bool is_hang = strcmp(text_of(event, "event"), "stuck") == 0;

    if (!text_of(event, "host")[0] ||
        (!is_hang && !json_is_true(json_object_get(event, "first_failure"))))
        return true;

    json_t *row = obtain_row(tally, text_of(event, "host"));
    const char *count = is_hang ? "hangs" : "first_failures";
    const char *family = text_of(event, is_child(event) ? "parent" : "job");
    return json_integer_set(json_object_get(row, count), number_of(row, count) + 1) == 0 &&
           json_object_set_new(json_object_get(row, "jobs"), family, json_true()) == 0 &&
           copy_field(row, "last_time_ms", event, "time_ms") &&
           copy_field(row, "last_job", event, "job") &&
           copy_field(row, "last_message", event, "message");
}

static int compare_rows(const void *left_slot, const void *right_slot)
{
    json_t *left = *(json_t *const *)left_slot, *right = *(json_t *const *)right_slot;
    long long order = number_of(right, "first_failures") - number_of(left, "first_failures");

    if (order == 0)
        order = number_of(right, "hangs") - number_of(left, "hangs");
    if (order == 0)
        return strverscmp(text_of(left, "host"), text_of(right, "host"));
    return order > 0 ? 1 : -1;
}

json_t *hosts_rank(json_t *tally)
{
    json_t *rows = json_array();
    bool is_whole = true;

    for (void *each = json_object_iter(tally); is_whole && each;
         each = json_object_iter_next(tally, each)) {
        json_t *row = json_object_iter_value(each);
        size_t jobs = json_object_size(json_object_get(row, "jobs"));

        is_whole = json_object_set_new(row, "jobs", json_integer((json_int_t)jobs)) == 0 &&
                   json_array_append(rows, row) == 0;
    }
    if (is_whole && sort_rows(rows, compare_rows))
        return rows;
    json_decref(rows);
    return NULL;
}
