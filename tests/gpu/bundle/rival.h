/* SPDX-License-Identifier: MIT */
/* The baseline for comparisons: a blocking NCCL communicator, called directly. */
#pragma once

#include <nccl.h>

#include "tools/rdzv-perf/measure.h"

struct rival {
    ncclComm_t nccl;
    void *send, *recv;
    bool owns_buffers; /* In the copy-engine mode, where each lies in one of these: */
    void *windows[2];
};

/** NCCL with its defaults, on the rig's buffers. */
enum rdzv_status rival_open(struct rival *rival, const struct rig *rig);

/** NCCL in its copy-engine mode. If this NCCL has none, rival->nccl is left NULL. */
enum rdzv_status rival_open_copy_engines(struct rival *rival, const struct rig *rig);

enum rdzv_status rival_close(struct rival *rival);

/** Whether the copy-engine mode covers @p operation. */
bool rival_copies(const struct operation *operation);

/** As measure() does, out of place, but with the rival in place of the rig's communicator. */
enum rdzv_status rival_measure(const struct rival *rival, const struct rig *rig,
                               struct measurement *out);
