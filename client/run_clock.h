/* SPDX-License-Identifier: MIT */
/*
 * The run clock: monotonic time, less the time for which the process was stopped. The kernel keeps
 * no such clock, and a library may not catch SIGCONT. So the client's thread reads the run clock at
 * every tick, and a much longer gap between two readings is taken for a stop.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "common/clock.h"

enum {
    RDZV_RUN_CLOCK_TICK_MS = 200,
    RDZV_RUN_CLOCK_GAP_MS = 2 * RDZV_RUN_CLOCK_TICK_MS,
};

struct rdzv_run_clock {
    _Atomic uint64_t latest_ms;  /* The last reading. Start it at rdzv_now_ms(). */
    _Atomic uint64_t stopped_ms; /* How far the run clock is behind rdzv_now_ms(). */
};

/** Any thread may call: threads that notice the same stop all store the same correction. */
static inline uint64_t rdzv_run_clock_read(struct rdzv_run_clock *clock)
{
    uint64_t stopped = atomic_load(&clock->stopped_ms);
    uint64_t now = rdzv_now_ms();
    uint64_t latest = atomic_load(&clock->latest_ms);

    if (now - stopped > latest + RDZV_RUN_CLOCK_GAP_MS) {
        atomic_store(&clock->stopped_ms, now - latest);
        return latest;
    }
    while (latest < now - stopped &&
           !atomic_compare_exchange_weak(&clock->latest_ms, &latest, now - stopped))
        continue;
    return now - stopped;
}

/** The latest reading by any thread, which spares a read of the system's clock. */
static inline uint64_t rdzv_run_clock_latest(const struct rdzv_run_clock *clock)
{
    return atomic_load(&clock->latest_ms);
}

/** Convert a time on the run clock to the clock of rdzv_now_ms(). */
static inline uint64_t rdzv_run_clock_due(const struct rdzv_run_clock *clock, uint64_t time_ms)
{
    return rdzv_after(time_ms, atomic_load(&clock->stopped_ms));
}
