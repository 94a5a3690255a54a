/* SPDX-License-Identifier: MIT */
/*
 * Starts the daemon as the active one or as the standby, and changes between the two. Each role has
 * a loop of its own, so that nothing of an earlier term survives in memory.
 */
#pragma once

#include "daemon/main/rdzvd.h"

/** Start afresh or from a hand-over. A dry run does not return. */
enum rdzv_status role_start(struct rdzvd *rdzvd);

/** Act on the end of the standby's wait. If the storage then fails, it is the standby again. */
enum rdzv_status role_take_over(struct rdzvd *rdzvd);

/** After the journal has failed, with the thread's error: drop every client, and stand by. */
enum rdzv_status role_step_down(struct rdzvd *rdzvd);

/** Release what belongs to the loop, but not the loop. False as for standby_stop(). */
bool role_stop(struct rdzvd *rdzvd);
