/* SPDX-License-Identifier: MIT */
/*
 * A node's shared memory is one file with no name, so nothing is left behind however its ranks end.
 * It is handed out once; a host window is then just another range of it. A forked child gets
 * neither the file nor its mappings, or a data loader would keep them allocated.
 */
#pragma once

#include "collectives/core/stop_check.h"
#include "common/descriptor.h"

enum rdzv_status rdzv_segment_create(size_t size, struct rdzv_stop_check stop,
                                     struct rdzv_descriptor *segment);

/** Map a range, to be released with munmap(). Returns NULL, with the detail, if that fails. */
void *rdzv_segment_map(int segment, uint64_t offset, size_t size);

/** Back a range with memory now, so that a shortage is an error here and not a kill later. */
enum rdzv_status rdzv_segment_reserve(int segment, uint64_t offset, size_t size,
                                      struct rdzv_stop_check stop);

/** Give a range's memory back to the system. */
void rdzv_segment_discard(int segment, uint64_t offset, size_t size);
