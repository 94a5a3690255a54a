/* SPDX-License-Identifier: MIT */
/* The ring of buffers that is always posted for control messages. */
#pragma once

#include "collectives/core/comm.h"

/** Post the ring. Release fabric->ring with free(), once the endpoint is stopped. */
enum rdzv_status rdzv_receive_ring_open(struct rdzv_comm *comm);
