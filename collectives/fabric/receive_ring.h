/* SPDX-License-Identifier: MIT */
/* The receive ring: pre-posted buffers for control messages from any rank. */
#pragma once

#include "collectives/core/comm.h"

/** Allocate and post the ring. Free fabric->ring with free(), once the endpoint is stopped. */
enum rdzv_status rdzv_receive_ring_open(struct rdzv_comm *comm);
