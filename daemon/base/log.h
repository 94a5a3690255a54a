/* SPDX-License-Identifier: MIT */
/* The daemon's log: one line per event, through a callback. */
#pragma once

#include <rdzv/rdzv.h>

#include "common/util.h"

/** The rate limit of one source of warnings. Initialise it to zero. */
struct log_limit {
    uint64_t burst_started_ms;
    unsigned burst_lines;
    unsigned long suppressed;
};

struct logger {
    rdzv_log_fn *write; /* NULL discards everything. */
    void *context;
    enum rdzv_log_level level;
    struct log_limit connections;
};

/** Bytes that come from users must already be escaped. */
void log_line(const struct logger *logger, enum rdzv_log_level level, const char *format, ...)
    PRINTF_LIKE(3);

/**
 * Whether the rate limit allows one more warning.
 * @param suppressed Receives how many warnings a period that has just ended dropped, or else 0.
 */
bool log_limit_admits(struct log_limit *limit, uint64_t now_ms, unsigned long *suppressed);

/** Log a warning that any peer can provoke at will, within a rate limit. */
void log_ratelimited(struct logger *logger, uint64_t now_ms, const char *format, ...)
    PRINTF_LIKE(3);
