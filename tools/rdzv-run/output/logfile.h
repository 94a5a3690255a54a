/* SPDX-License-Identifier: MIT */
/* A log file: all of one stream, or the lines of several that match a filter. */
#pragma once

#include <rdzv/rdzv.h>

#include "common/buffer.h"

struct logfile {
    int fd;                   /* -1 unless it is open. */
    const char *path;         /* Borrowed. */
    struct rdzv_buffer words; /* The filter. Each word ends in a NUL. */
};

/** Create or append to a log. Returns its descriptor, or -1 with errno. Safe after fork. */
int logfile_open(const char *path);

/** @param list Words with commas between them. Two commas stand for one that is in a word. */
enum rdzv_status logfile_set_filter(struct logfile *log, const char *list);

/** A full disk must not end a job: the first failure of any log is reported, and that is all. */
void logfile_write(const struct logfile *log, const void *bytes, size_t size);

/**
 * Write the lines that contain a word of the filter, each after @p prefix.
 * @param line Keeps the stream's unfinished line between calls.
 */
void logfile_write_matches(const struct logfile *log, const char *prefix, struct rdzv_buffer *line,
                           const char *bytes, size_t size);
