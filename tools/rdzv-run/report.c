/* SPDX-License-Identifier: MIT */
/* Prints messages, and puts a process's end into words. */
#include "tools/rdzv-run/report.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/error.h"
#include "common/stderr_writer.h"
#include "common/text.h"

static bool has_writer;

enum rdzv_status report_start(void)
{
    enum rdzv_status status = stderr_writer_start("rdzv-run: ", 0);

    has_writer = status == RDZV_OK;
    return status;
}

void report_stop(void)
{
    stderr_writer_stop();
    has_writer = false;
}

static void print_line(const char *prefix, const char *text, size_t size)
{
    if (has_writer)
        stderr_writer_printf("%s%.*s", prefix, (int)size, text);
    else
        fprintf(stderr, "%s%.*s\n", prefix, (int)size, text);
}

void report(const char *format, ...)
{
    char text[2 * RDZV_ERRMSG_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    print_line("rdzv-run: ", text, strlen(text));
}

void report_lines(const char *text)
{
    for (const char *prefix = "rdzv-run: "; *text; prefix = "    ") {
        size_t size = strcspn(text, "\n");

        print_line(size > 0 ? prefix : "", text, size);
        text += size + (text[size] == '\n');
    }
}

const char *own_host_name(void)
{
    static char escaped[128];
    char host[HOST_NAME_MAX + 1] = "";

    if (!escaped[0] && gethostname(host, sizeof(host) - 1) == 0)
        rdzv_escape(escaped, sizeof(escaped), rdzv_str(host));
    return escaped;
}

int exit_status_of(int wait_status)
{
    return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status)
                                  : EXIT_SIGNAL_BASE + WTERMSIG(wait_status);
}

char *describe_end(char out[END_TEXT_MAX], int wait_status)
{
    if (WIFEXITED(wait_status))
        snprintf(out, END_TEXT_MAX, "exited with status %d", WEXITSTATUS(wait_status));
    else
        snprintf(out, END_TEXT_MAX, "was killed by signal %d (%s)%s", WTERMSIG(wait_status),
                 strsignal(WTERMSIG(wait_status)), WCOREDUMP(wait_status) ? ", core dumped" : "");
    return out;
}
