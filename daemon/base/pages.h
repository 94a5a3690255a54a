/* SPDX-License-Identifier: MIT */
/*
 * Memory from the system. What is given back stays mapped for a second: the next user is spared the
 * page faults, and unmapping gigabytes, which is slow, can go in steps.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

struct pages {
    TAILQ_HEAD(spare_list, spare) spares; /* Oldest first. */
    uint64_t now_ms;                      /* As of the last trim. */
};

void pages_init(struct pages *pages);

/** At least @p size bytes, which may hold anything. NULL if out of memory. */
void *pages_take(struct pages *pages, size_t size);

/** @p size is the one that @p memory was taken with. */
void pages_give_back(struct pages *pages, void *memory, size_t size);

/** Add spares of @p size bytes, already faulted in, until @p total bytes are spare. It may fail. */
void pages_prefault(struct pages *pages, size_t total, size_t size);

/** Unmap a few megabytes of what has been spare for long enough. True if more is due. */
bool pages_trim(struct pages *pages, uint64_t now_ms);

/** Unmap all that is spare. */
void pages_trim_all(struct pages *pages);
