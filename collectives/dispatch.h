/* SPDX-License-Identifier: MIT */
/* The way from a public collective to its transport. */
#pragma once

#include "collectives/core/call.h"

/**
 * Agree on a call with the node's ranks, choose its transport, and run it.
 * @param status What this rank thinks of its own arguments, with the detail in rdzv_errmsg().
 */
enum rdzv_status rdzv_coll_run(struct rdzv_comm *comm, struct rdzv_coll *call,
                               enum rdzv_status status);
