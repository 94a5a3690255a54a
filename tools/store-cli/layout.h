/* SPDX-License-Identifier: MIT */
/* Fields of the daemon's JSON as text. One that is missing or null shows as "-". */
#pragma once

#include <jansson.h>

#include "common/buffer.h"
#include "tools/diagnose/json_fields.h"

enum format {
    AS_IS,
    AS_DURATION,
    AS_TIMEOUT, /* A duration, for which null means "never". */
    AS_SIZE,
    AS_QUOTED_LIST,
    AS_RANKS, /* Of a list of a launcher's ranks, their numbers. */
    AS_PIDS,  /* Of the same list, their pids. */
    AS_USER,
    AS_TIME,     /* Unix time, as local time. Its column is left out if no row has one. */
    AS_JOB_NAME, /* A child's is indented. */
    AS_OPTIONAL, /* As is, in a column that is left out if no row has a text for it. */
};

/* A list of columns ends with a NULL title. */
struct column {
    const char *title;
    const char *field;
    enum format format;
};

/** Sort an array, with a function as qsort() takes for json_t pointers. False if out of memory. */
bool sort_rows(json_t *rows, int (*compare)(const void *, const void *));

/** How many items the daemon left out of a list. */
long long omitted_from(json_t *object, const char *list_field);

bool is_child(json_t *job);
void put_time(struct rdzv_buffer *out, long long unix_ms);

/** Write @p before, and then the field. */
void put(struct rdzv_buffer *out, const char *before, json_t *object, const char *field,
         enum format format);

/** A NULL row is the heading. Returns the cell's width. */
size_t put_cell(struct rdzv_buffer *out, const struct column *column, json_t *row);

/** The list in @p field, with those of the columns @p all that are shown. */
void put_table(struct rdzv_buffer *out, const char *indent, const struct column *all,
               json_t *object, const char *field);
