/* SPDX-License-Identifier: MIT */
/* Timers in an intrusive pairing heap. Setting a timer allocates nothing, and so cannot fail. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/** To initialise, set fire and zero the rest. */
struct timer {
    void (*fire)(struct timer *timer);
    uint64_t deadline_ms;
    struct timer *child, *sibling;
    struct timer *previous; /* The previous sibling, or the parent of a first child. */
};

/** All zeroes is an empty heap. */
struct timers {
    struct timer *earliest;
};

/** Start or move a timer. A deadline of RDZV_NEVER stops it. */
void timer_set(struct timers *timers, struct timer *timer, uint64_t deadline_ms);

/** Does nothing if the timer is not running. */
void timer_stop(struct timers *timers, struct timer *timer);

/** RDZV_NEVER if the timer is not running. */
uint64_t timer_deadline(const struct timers *timers, const struct timer *timer);

/** The earliest deadline, or RDZV_NEVER. */
uint64_t timers_next(const struct timers *timers);

/** Stop and fire the earliest timer, if it is due. Returns whether a timer fired. */
bool timers_fire_one(struct timers *timers, uint64_t now_ms);
