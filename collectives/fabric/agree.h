/* SPDX-License-Identifier: MIT */
/* The nodes' agreement on each call. */
#pragma once

#include "collectives/core/call.h"

/** As rdzv_agree_everywhere(). */
enum rdzv_status rdzv_fabric_agree(struct rdzv_comm *comm, const struct rdzv_signature *signature,
                                   const struct rdzv_coll *call, enum rdzv_status status);
