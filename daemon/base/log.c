/* SPDX-License-Identifier: MIT */
/* Formats and rate-limits log lines. */
#include "daemon/base/log.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    LINE_MAX_BYTES = 1400,
    BURST_LINES = 20,
    BURST_MS = 10 * 1000
};

VPRINTF_LIKE(3)
static void write_line(const struct logger *logger, enum rdzv_log_level level, const char *format,
                       va_list arguments)
{
    char line[LINE_MAX_BYTES];

    if (!logger->write || level > logger->level)
        return;
    vsnprintf(line, sizeof(line), format, arguments);
    logger->write(logger->context, level, line);
}

void log_line(const struct logger *logger, enum rdzv_log_level level, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    write_line(logger, level, format, arguments);
    va_end(arguments);
}

bool log_limit_admits(struct log_limit *limit, uint64_t now_ms, unsigned long *suppressed)
{
    *suppressed = 0;
    if (now_ms - limit->burst_started_ms >= BURST_MS) {
        *suppressed = limit->suppressed;
        *limit = (struct log_limit){.burst_started_ms = now_ms};
    }
    if (limit->burst_lines == BURST_LINES) {
        limit->suppressed++;
        return false;
    }
    limit->burst_lines++;
    return true;
}

void log_ratelimited(struct logger *logger, uint64_t now_ms, const char *format, ...)
{
    unsigned long suppressed;
    va_list arguments;

    if (!log_limit_admits(&logger->connections, now_ms, &suppressed))
        return;
    if (suppressed > 0)
        log_line(logger, RDZV_LOG_WARNING, "%lu warnings about connections were not logged",
                 suppressed);
    va_start(arguments, format);
    write_line(logger, RDZV_LOG_WARNING, format, arguments);
    va_end(arguments);
}
