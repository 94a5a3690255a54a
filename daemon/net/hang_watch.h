/* SPDX-License-Identifier: MIT */
/*
 * Diagnoses, unasked, a job in which a call has lasted for stuck-after. The verdict is reached on a
 * thread, from a copy of the reports, so that a large job holds up no other. One runs at a time.
 */
#pragma once

#include "daemon/core/state.h"

struct hang_watch {
    struct inquiry *inquiry; /* NULL if none is under way. */
    uint64_t next_scan_ms;
    uint64_t stuck_after_ms; /* The setting by which the families' next looks were planned. */
};

/** Call this in every turn of the loop. Returns when it next has work, or RDZV_NEVER. */
uint64_t hang_watch_run(struct hang_watch *watch, struct core *core, uint64_t stuck_after_ms);

/** Wait for the thread, if it runs, and drop its result. */
void hang_watch_stop(struct hang_watch *watch);
