/* SPDX-License-Identifier: MIT */
/* Checks that all nodes make the same call, with matching arguments. */
#pragma once

#include "collectives/core/call.h"

/** Implements rdzv_agree_everywhere() for host memory on several nodes. */
enum rdzv_status rdzv_fabric_agree(struct rdzv_comm *comm, const struct rdzv_signature *signature,
                                   const struct rdzv_coll *call, enum rdzv_status status);
