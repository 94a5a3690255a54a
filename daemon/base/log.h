/* SPDX-License-Identifier: MIT */
/* The daemon's log: one line per event, through a callback. */
#pragma once

#include <rdzv/rdzv.h>

#include "common/util.h"

/** Rate-limits one source of warnings. All zeroes is a fresh one. */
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

/** Users' bytes must already be escaped. */
void log_line(const struct logger *logger, enum rdzv_log_level level, const char *format, ...)
    PRINTF_LIKE(3);

/**
 * Whether one more warning may be logged.
 * @param suppressed Receives how many were refused in a period that has just ended, or else 0.
 */
bool log_limit_admits(struct log_limit *limit, uint64_t now_ms, unsigned long *suppressed);

/** A warning that a stranger can provoke at will, and that is therefore rate-limited. */
void log_ratelimited(struct logger *logger, uint64_t now_ms, const char *format, ...)
    PRINTF_LIKE(3);
