/* SPDX-License-Identifier: MIT */
/* The algorithms of the collectives on host memory across nodes. */
#pragma once

#include "collectives/core/call.h"

/** Implements run() of struct rdzv_net_ops. */
enum rdzv_status rdzv_fabric_run(struct rdzv_comm *comm, const struct rdzv_coll *call,
                                 bool remote_only);

/** Whether the call is small or has two ranks, so that it has one phase and may go inline. */
bool rdzv_fabric_goes_direct(const struct rdzv_comm *comm, const struct rdzv_coll *call);

/** Move every part of an agreed call: by memcpy within this node, by libfabric between nodes. */
enum rdzv_status rdzv_fabric_move(struct rdzv_comm *comm, const struct rdzv_coll *call);

/** Get a scratch buffer, valid until this is called again. On failure, set rdzv_errmsg(). */
void *rdzv_fabric_scratch(struct rdzv_comm *comm, size_t size);
