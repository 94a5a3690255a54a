/* SPDX-License-Identifier: MIT */
/* Runs a checked collective on the right transport. */
#pragma once

#include "collectives/core/call.h"

/**
 * Agree on a call with the other ranks, choose its transport, and run it.
 * @param status The result of this rank's own argument checks, with its message in rdzv_errmsg().
 */
enum rdzv_status rdzv_coll_run(struct rdzv_comm *comm, struct rdzv_coll *call,
                               enum rdzv_status status);
