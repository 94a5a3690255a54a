/* SPDX-License-Identifier: MIT */
/* Says what the launcher is waiting for, but only if the wait turns out to be long. */
#pragma once

#include <pthread.h>

#include "common/error.h"

struct reminder {
    char text[RDZV_ERRMSG_MAX];
    int delay_ms;
    int stop_fd; /* -1 if it could not be started, which only loses the message. */
    pthread_t thread;
};

/** @p reminder must not move until reminder_stop(). */
void reminder_start(struct reminder *reminder, int delay_ms, const char *format, ...)
    PRINTF_LIKE(3);

void reminder_stop(struct reminder *reminder);
