/* SPDX-License-Identifier: MIT */
/* The collectives on host memory across nodes. */
#pragma once

#include "collectives/core/call.h"

/** Described with struct rdzv_net_ops. */
enum rdzv_status rdzv_fabric_run(struct rdzv_comm *comm, const struct rdzv_coll *call,
                                 bool remote_only);

/** Whether the call is small enough, or its ranks few enough, for its parts to go as they are. */
bool rdzv_fabric_goes_direct(const struct rdzv_comm *comm, const struct rdzv_coll *call);

/** Move every part of an agreed call: by memcpy on this node, and by libfabric beyond it. */
enum rdzv_status rdzv_fabric_move(struct rdzv_comm *comm, const struct rdzv_coll *call);

/** Get memory that lasts until the next call of this. NULL sets the detail. */
void *rdzv_fabric_scratch(struct rdzv_comm *comm, size_t size);
