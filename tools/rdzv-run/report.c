/* SPDX-License-Identifier: MIT */
/* Prints messages, and puts a process's end into words. */
#include "tools/rdzv-run/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/wait.h>

#include "common/error.h"

void report(const char *format, ...)
{
    char text[2 * RDZV_ERRMSG_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, "rdzv-run: %s\n", text);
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
