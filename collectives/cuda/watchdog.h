/* SPDX-License-Identifier: MIT */
/* The watchdog thread, which detects failures and releases a failed communicator's streams. */
#pragma once

#include "collectives/core/comm.h"

enum rdzv_status rdzv_watchdog_start(struct rdzv_comm *comm);
void rdzv_watchdog_on_failure(struct rdzv_comm *comm, rdzv_comm_failure_fn *callback,
                              void *context);

/** Limit the watchdog to releasing streams, so the group and callback context can be freed. */
void rdzv_watchdog_mute(struct rdzv_comm *comm);

/** Join the thread, which tells the peers that this rank no longer maps their memory. */
void rdzv_watchdog_stop(struct rdzv_comm *comm);

/** Release the slot's teardown_lock, once this rank's NCCL communicator has ended. */
void rdzv_watchdog_end_teardown(struct rdzv_comm *comm);
