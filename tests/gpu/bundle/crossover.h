/* SPDX-License-Identifier: MIT */
/* Finds the size from which one way of moving data stays ahead of another. */
#pragma once

#include <stddef.h>

/**
 * Take in the two times of the next larger size.
 * @param since What this returned for the size before, or 0 at first.
 * @return The smallest size from which ours has never been slower, or 0 if it is slower now.
 */
static inline size_t crossover(size_t since, size_t size, double ours, double theirs)
{
    if (ours > theirs)
        return 0;
    return since > 0 ? since : size;
}
