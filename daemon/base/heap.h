/* SPDX-License-Identifier: MIT */
/*
 * An allocator for one thread, whose every call takes constant time.
 *
 * malloc() will not do for what jobs store. glibc puts off merging small freed blocks, and then
 * merges millions in one call. It also keeps their pages. The settings that change this are the
 * whole process's, and so not ours in an embedded daemon.
 */
#pragma once

#include "daemon/base/pages.h"

enum {
    HEAP_REGION_SIZE = 4 * 1024 * 1024, /* What it takes from the system at a time. */
    HEAP_CLASSES = 256
};

/** Set pages, and zero the rest. Once its last block is freed, a heap holds no memory. */
struct heap {
    struct pages *pages;
    uint64_t nonempty_classes[HEAP_CLASSES / 64]; /* A bit for each list that is not empty. */
    LIST_HEAD(, block) free_blocks[HEAP_CLASSES];
};

/** Aligned to 8 bytes. NULL if out of memory, or if @p size is about 4 GiB or more. */
void *heap_alloc(struct heap *heap, size_t size);

void heap_free(struct heap *heap, void *memory);
