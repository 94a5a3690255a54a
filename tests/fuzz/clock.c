/* SPDX-License-Identifier: MIT */
/* This replaces the C library's function, because libevent's timers must see the same time. */
#include "tests/fuzz/clock.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    START_US = 1000 * 1000 * 1000
};

static _Thread_local uint64_t now_us; /* 0 selects the real clock. */
static _Thread_local uint64_t step_us;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved. */
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *out)
{
    if (now_us == 0 || (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE))
        return (int)syscall(SYS_clock_gettime, clock, out);
    now_us += step_us;
    *out = (struct timespec){(time_t)(now_us / 1000000), (long)(now_us % 1000000) * 1000};
    return 0;
}

void fake_clock_start(uint64_t tick_us)
{
    now_us = START_US;
    step_us = tick_us;
}

void fake_clock_advance(uint64_t ms)
{
    now_us += ms * 1000;
}

void fake_clock_stop(void)
{
    now_us = 0;
}
