/* SPDX-License-Identifier: MIT */
/* The barrier among the ranks of a node, on the control block in their shared memory. */
#pragma once

#include "collectives/core/control_block.h"

/** Publish the next call descriptor and wait for all peers. Any failure ends the communicator. */
enum rdzv_status rdzv_node_barrier(struct rdzv_comm *comm);

/** Tell the peers that this rank will enter no more barriers. */
void rdzv_node_depart(struct rdzv_comm *comm);
