/* SPDX-License-Identifier: MIT */
/* The bootstrap of the libfabric network. */
#pragma once

#include "collectives/core/comm.h"

/** Collective: open the endpoint, exchange addresses, and check that the nodes can connect. */
enum rdzv_status rdzv_fabric_connect(struct rdzv_comm *comm);
