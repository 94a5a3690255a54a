/* SPDX-License-Identifier: MIT */
/* The prologue and epilogue of every collective call. */
#pragma once

#include "collectives/core/comm.h"

/** Lock the communicator and number the call. On success, rdzv_comm_leave() must follow. */
enum rdzv_status rdzv_comm_enter(struct rdzv_comm *comm, const char *name);

/** Unlock, and add the call's name to any error. Returns @p status or an overriding failure. */
enum rdzv_status rdzv_comm_leave(struct rdzv_comm *comm, enum rdzv_status status);
