/* SPDX-License-Identifier: MIT */
/*
 * Clean-up that is too long for one turn of the loop, and that no client can see. Lazy frees may
 * point into key spaces, so all are finished before a discarded key space is freed.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

struct lazy_free {
    SLIST_ENTRY(lazy_free) in_core;
    size_t left; /* Units of work, such as keys. */
    /** Do @p units of them; left has been lowered already. The last call may free this struct. */
    void (*work)(struct lazy_free *lazy_free, size_t units);
};
