/* SPDX-License-Identifier: MIT */
/* A pairing heap, with the usual two-pass merge. */
#include "daemon/base/timers.h"

#include <stddef.h>

#include "common/clock.h"

/* Join two heaps, either of which may be NULL. */
static struct timer *meld(struct timer *a, struct timer *b)
{
    if (!a || !b)
        return a ? a : b;

    struct timer *root = b->deadline_ms < a->deadline_ms ? b : a;
    struct timer *child = root == a ? b : a;
    child->previous = root;
    child->sibling = root->child;
    if (root->child)
        root->child->previous = child;
    root->child = child;
    return root;
}

static struct timer *take_first(struct timer **siblings)
{
    struct timer *first = *siblings;

    if (first) {
        *siblings = first->sibling;
        first->sibling = first->previous = NULL;
    }
    return first;
}

static struct timer *meld_siblings(struct timer *siblings)
{
    struct timer *pairs = NULL;
    struct timer *root = NULL;

    while (siblings) {
        struct timer *first = take_first(&siblings);
        struct timer *pair = meld(first, take_first(&siblings));

        pair->sibling = pairs;
        pairs = pair;
    }
    while (pairs)
        root = meld(root, take_first(&pairs));
    return root;
}

static bool is_running(const struct timers *timers, const struct timer *timer)
{
    return timer->previous || timers->earliest == timer;
}

void timer_stop(struct timers *timers, struct timer *timer)
{
    if (!is_running(timers, timer))
        return;

    if (!timer->previous)
        timers->earliest = NULL;
    else if (timer->previous->child == timer)
        timer->previous->child = timer->sibling;
    else
        timer->previous->sibling = timer->sibling;
    if (timer->sibling)
        timer->sibling->previous = timer->previous;
    timers->earliest = meld(timers->earliest, meld_siblings(timer->child));
    timer->child = timer->sibling = timer->previous = NULL;
}

void timer_set(struct timers *timers, struct timer *timer, uint64_t deadline_ms)
{
    timer_stop(timers, timer);
    timer->deadline_ms = deadline_ms;
    if (deadline_ms != RDZV_NEVER)
        timers->earliest = meld(timers->earliest, timer);
}

uint64_t timer_deadline(const struct timers *timers, const struct timer *timer)
{
    return is_running(timers, timer) ? timer->deadline_ms : RDZV_NEVER;
}

uint64_t timers_next(const struct timers *timers)
{
    return timers->earliest ? timers->earliest->deadline_ms : RDZV_NEVER;
}

bool timers_fire_one(struct timers *timers, uint64_t now_ms)
{
    struct timer *timer = timers->earliest;

    if (!timer || timer->deadline_ms > now_ms)
        return false;
    timer_stop(timers, timer);
    timer->fire(timer);
    return true;
}
