/* SPDX-License-Identifier: MIT */
/* Timer-driven work: timeouts, lost ranks, the expiry of idle jobs, and lazy freeing. */
#pragma once

#include "daemon/core/state.h"

extern const struct timer_handlers expire_handlers;

/** Do a bounded amount of the work that is due. Returns when to call again, or RDZV_NEVER. */
uint64_t core_expire(struct core *core);
