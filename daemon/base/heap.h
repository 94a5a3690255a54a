/* SPDX-License-Identifier: MIT */
/*
 * A single-threaded memory allocator with constant-time calls, after TLSF.
 *
 * malloc() does not suit what jobs store. glibc defers merging small freed blocks, and then merges
 * millions in one call. It also keeps their pages. The settings that change this apply to the whole
 * process, so an embedded daemon must not touch them.
 */
#pragma once

#include "daemon/base/pages.h"

enum {
    HEAP_REGION_SIZE = 4 * 1024 * 1024, /* How much a heap maps at a time. */
    HEAP_CLASSES = 256
};

/** To initialise, set pages and zero the rest. A heap with no block in use holds no memory. */
struct heap {
    struct pages *pages;
    uint64_t nonempty_classes[HEAP_CLASSES / 64]; /* A bit for each list that is not empty. */
    LIST_HEAD(, block) free_blocks[HEAP_CLASSES];
};

/** Aligned to 8 bytes. NULL if out of memory, or if @p size is about 4 GiB or more. */
void *heap_alloc(struct heap *heap, size_t size);

void heap_free(struct heap *heap, void *memory);
