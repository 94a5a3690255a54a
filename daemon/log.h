/* SPDX-License-Identifier: MIT */
/* The daemon's log: one line per event, through a callback. */
#pragma once

#include <rdzv/rdzv.h>

#include "common/util.h"

struct logger {
    rdzv_log_fn *write; /* NULL discards everything. */
    void *context;
    enum rdzv_log_level level;

    uint64_t burst_started_ms;
    unsigned burst_lines;
    unsigned long suppressed;
};

/** Users' bytes must already be escaped. */
void log_line(const struct logger *logger, enum rdzv_log_level level, const char *format, ...)
    PRINTF_LIKE(3);

/** A warning that a stranger can provoke at will, and that is therefore rationed. */
void log_rationed(struct logger *logger, uint64_t now_ms, const char *format, ...) PRINTF_LIKE(3);
