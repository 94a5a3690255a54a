/* SPDX-License-Identifier: MIT */
/* The thread that releases a failed communicator's streams. */
#pragma once

#include "collectives/core/comm.h"

enum rdzv_status rdzv_watchdog_start(struct rdzv_comm *comm);
void rdzv_watchdog_on_failure(struct rdzv_comm *comm, rdzv_comm_failure_fn *callback,
                              void *context);

/** From now on it only releases streams, so the group and the callback's context may go. */
void rdzv_watchdog_mute(struct rdzv_comm *comm);

/** This also tells the peers that this rank no longer maps their memory. */
void rdzv_watchdog_stop(struct rdzv_comm *comm);

/** Once this rank has ended NCCL, for which its peers may be waiting. */
void rdzv_watchdog_end_teardown(struct rdzv_comm *comm);
