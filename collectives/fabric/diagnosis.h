/* SPDX-License-Identifier: MIT */
/*
 * Finds out why a link does not work. A rank that is dead, stopped or gone looks like a broken
 * network, so the network is blamed only once the daemon has heard from that rank since the
 * trouble began. One link is examined at a time, which bounds the load on the daemon.
 */
#pragma once

#include "collectives/core/comm.h"

/** Take the next step, at each tick. Finding the cause ends the communicator. */
void rdzv_diagnose(struct rdzv_comm *comm);
