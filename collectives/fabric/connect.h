/* SPDX-License-Identifier: MIT */
/* The set-up of a communicator's network for host memory. */
#pragma once

#include "collectives/core/comm.h"

/** Collective: open the endpoint, and fill in the remotes. */
enum rdzv_status rdzv_fabric_connect(struct rdzv_comm *comm);
