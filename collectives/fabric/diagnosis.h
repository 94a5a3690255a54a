/* SPDX-License-Identifier: MIT */
/*
 * Finds out why a link does not work. A remote rank that has died, stopped or left looks like a
 * broken network, so the network is blamed only if the daemon has had a heartbeat from that rank
 * since the trouble began. One link is examined at a time, which bounds the load on the daemon.
 */
#pragma once

#include "collectives/core/comm.h"

/** Advance the diagnosis. Called at each tick. Finding a cause ends the communicator. */
void rdzv_diagnose(struct rdzv_comm *comm);
