/* SPDX-License-Identifier: MIT */
/*
 * A cache of anonymous mappings. A mapping that is given back stays as a spare for a second. Its
 * next user then takes no page faults, and unmapping gigabytes, which is slow, can go in steps.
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

/** At least @p size bytes, not zeroed. NULL if out of memory. */
void *pages_take(struct pages *pages, size_t size);

/** @p size is the one that @p memory was taken with. */
void pages_give_back(struct pages *pages, void *memory, size_t size);

/** Best effort: add pre-faulted spares of @p size bytes each, until @p total bytes are spare. */
void pages_prefault(struct pages *pages, size_t total, size_t size);

/** Unmap a few megabytes of expired spares. Returns whether more have expired. */
bool pages_trim(struct pages *pages, uint64_t now_ms);

/** Unmap all spares. */
void pages_trim_all(struct pages *pages);
