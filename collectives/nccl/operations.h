/* SPDX-License-Identifier: MIT */
/* Translates a collective into NCCL calls. */
#pragma once

#include "collectives/core/call.h"
#include "collectives/nccl/library.h"

/** Issue a whole call, or only its parts that go to and from other nodes. */
ncclResult_t rdzv_nccl_enqueue(struct rdzv_comm *comm, ncclComm_t nccl,
                               const struct rdzv_coll *call, bool remote_only);
