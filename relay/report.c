/* SPDX-License-Identifier: MIT */
/* One cause usually strikes all of a node's ranks at once, so a few lines of a burst say enough. */
#include "relay/report.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/stderr_writer.h"

enum {
    BURST_MS = 10000,
    LINES_PER_BURST = 4
};

void report(const char *format, ...)
{
    static uint64_t burst_ends_at;
    static unsigned lines;
    char text[2 * RDZV_ERRMSG_MAX];
    va_list arguments;

    if (rdzv_now_ms() >= burst_ends_at) {
        burst_ends_at = rdzv_now_ms() + BURST_MS;
        lines = 0;
    }
    if (++lines > LINES_PER_BURST)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    stderr_writer_printf("rdzv-relay: %s%s", text,
                         lines == LINES_PER_BURST ? " (further messages are left out for now)"
                                                  : "");
}
