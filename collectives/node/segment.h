/* SPDX-License-Identifier: MIT */
/*
 * The segment: a node's shared memory, in one memfd, which leaves nothing behind however the ranks
 * end. The ranks receive the file once, and each host window is then another range of it. A forked
 * child inherits neither the file nor its mappings, or a data loader would keep them allocated.
 */
#pragma once

#include "collectives/core/stop_check.h"
#include "common/descriptor.h"

enum rdzv_status rdzv_segment_create(size_t size, struct rdzv_stop_check stop,
                                     struct rdzv_descriptor *segment);

/** Map a range, to be released with munmap(). On failure, sets the error and returns NULL. */
void *rdzv_segment_map(int segment, uint64_t offset, size_t size);

/** Allocate a range's pages now, so that a shortage is an error here and not an OOM kill later. */
enum rdzv_status rdzv_segment_reserve(int segment, uint64_t offset, size_t size,
                                      struct rdzv_stop_check stop);

/** Give a range's memory back to the system. */
void rdzv_segment_discard(int segment, uint64_t offset, size_t size);

/** Put private memory in the place of a mapping, with a copy of one range and zeroes elsewhere. */
enum rdzv_status rdzv_segment_unshare(void *mapping, size_t size, size_t kept_offset,
                                      size_t kept_size);

/** Put a private mapping of the same range in the place of @p mapping. */
void rdzv_segment_map_privately(int segment, uint64_t offset, size_t size, void *mapping);
