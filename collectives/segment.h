/* SPDX-License-Identifier: MIT */
/*
 * A node's shared memory is one file with no name, so nothing is left behind however its ranks end.
 * It is handed out once; a host window is then just another range of it.
 */
#pragma once

#include <rdzv/rdzv.h>

enum rdzv_status rdzv_segment_create(size_t size, int *segment);

/** Back a range with memory now, so that a shortage is an error here and not a signal later. */
enum rdzv_status rdzv_segment_reserve(int segment, uint64_t offset, size_t size);

/** Give a range's memory back to the system. */
void rdzv_segment_discard(int segment, uint64_t offset, size_t size);
