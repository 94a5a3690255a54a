/* SPDX-License-Identifier: MIT */
/* Two conveniences for libevent's events. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

#include "common/clock.h"

/** Start or move @p timer, to fire no earlier than @p due_at. */
static inline bool timer_start(struct event *timer, uint64_t due_at)
{
    uint64_t delay_ms = rdzv_remaining_ms(due_at);
    const struct timeval delay = {(time_t)(delay_ms / 1000), (suseconds_t)(delay_ms % 1000) * 1000};

    return evtimer_add(timer, &delay) == 0;
}

/** Like event_free(), but accepts NULL. */
static inline void event_release(struct event *event)
{
    if (event)
        event_free(event);
}
