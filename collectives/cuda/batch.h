/* SPDX-License-Identifier: MIT */
/*
 * Batches a stream's flag waits, copies and flag writes, so that a few driver calls submit them.
 *
 * A write runs after all earlier work, and all work runs after the earlier waits. But a wait may
 * move ahead of earlier copies, and copies with no write between them run in any order.
 */
#pragma once

#include "collectives/gpu/driver.h"

enum {
    RDZV_BATCH_MAX = 255 /* The driver's limit for memory operations. */
};

struct rdzv_batch {
    CUstream stream;

    CUstreamBatchMemOpParams operations[RDZV_BATCH_MAX];
    unsigned operation_count;

    CUdeviceptr to[RDZV_BATCH_MAX], from[RDZV_BATCH_MAX];
    size_t sizes[RDZV_BATCH_MAX];
    size_t copy_count;
};

/* Add work to the batch. Each of these may also submit the batch. */
enum rdzv_status rdzv_batch_wait(struct rdzv_batch *batch, CUdeviceptr flag, uint64_t at_least);
enum rdzv_status rdzv_batch_write(struct rdzv_batch *batch, CUdeviceptr flag, uint64_t value);
enum rdzv_status rdzv_batch_copy(struct rdzv_batch *batch, void *to, const void *from, size_t size);

/** Leaves the batch empty, whatever the result. */
enum rdzv_status rdzv_batch_submit(struct rdzv_batch *batch);
