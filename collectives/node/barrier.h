/* SPDX-License-Identifier: MIT */
/* The barrier among the ranks of a node, on the control block in their shared memory. */
#pragma once

#include "collectives/core/control_block.h"

/** Post the next descriptor, and wait for everybody's. A failure has ended the communicator. */
enum rdzv_status rdzv_node_barrier(struct rdzv_comm *comm);

/** Tell the peers that this rank will come to no more barriers. */
void rdzv_node_depart(struct rdzv_comm *comm);
