/* SPDX-License-Identifier: MIT */
/* Sets up the part of a communicator that the ranks of one node share. */
#pragma once

#include "collectives/core/comm.h"

/** Collective: fill in the communicator's local ranks, and map the control block. */
enum rdzv_status rdzv_node_join(struct rdzv_comm *comm);

/** Release whatever rdzv_node_join() got, even if it failed. */
void rdzv_node_leave(struct rdzv_comm *comm);
