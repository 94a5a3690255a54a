/* SPDX-License-Identifier: MIT */
/* A monotonic clock that the input controls, for the code that runs an event loop. */
#pragma once

#include <stdint.h>

/** Take over the calling thread's clock. Each reading then advances it by @p tick_us. */
void fake_clock_start(uint64_t tick_us);
void fake_clock_advance(uint64_t ms);
void fake_clock_stop(void);
