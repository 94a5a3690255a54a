/* SPDX-License-Identifier: MIT */
/* The waits are blocking calls of librdzv, so a thread keeps the time. */
#include "tools/rdzv-run/reminder.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/thread.h"
#include "tools/rdzv-run/report.h"

static void *wait_and_report(void *argument)
{
    const struct reminder *reminder = argument;
    struct pollfd stop = {.fd = reminder->stop_fd, .events = POLLIN};

    if (poll(&stop, 1, reminder->delay_ms) == 0)
        report("%s", reminder->text);
    return NULL;
}

void reminder_start(struct reminder *reminder, int delay_ms, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(reminder->text, sizeof(reminder->text), format, arguments);
    va_end(arguments);
    reminder->delay_ms = delay_ms;
    reminder->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (reminder->stop_fd >= 0 &&
        rdzv_thread_start(&reminder->thread, "reminder", wait_and_report, reminder) != RDZV_OK) {
        close(reminder->stop_fd);
        reminder->stop_fd = -1;
    }
}

void reminder_stop(struct reminder *reminder)
{
    if (reminder->stop_fd < 0)
        return;
    eventfd_write(reminder->stop_fd, 1);
    pthread_join(reminder->thread, NULL);
    close(reminder->stop_fd);
}
