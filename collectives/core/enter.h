/* SPDX-License-Identifier: MIT */
/* The prologue and epilogue of every collective call. */
#pragma once

#include "collectives/core/comm.h"

/** Start a collective. Unless it fails, rdzv_comm_leave() must follow. */
enum rdzv_status rdzv_comm_enter(struct rdzv_comm *comm, const char *name);

/** End a collective, and name it in the detail if it failed. Returns @p status. */
enum rdzv_status rdzv_comm_leave(struct rdzv_comm *comm, enum rdzv_status status);
