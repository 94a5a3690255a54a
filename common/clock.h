/* SPDX-License-Identifier: MIT */
/* Monotonic time. RDZV_NEVER is both an infinite duration and a deadline that never comes. */
#pragma once

#include <limits.h>
#include <stdint.h>
#include <time.h>

#define RDZV_NEVER UINT64_MAX

static inline uint64_t rdzv_clock_us(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static inline uint64_t rdzv_now_us(void)
{
    return rdzv_clock_us(CLOCK_MONOTONIC);
}

static inline uint64_t rdzv_now_ms(void)
{
    return rdzv_now_us() / 1000;
}

/** Up to a timer tick behind rdzv_now_ms(), but cheap enough for the path of every collective. */
static inline uint64_t rdzv_coarse_now_ms(void)
{
    return rdzv_clock_us(CLOCK_MONOTONIC_COARSE) / 1000;
}

/** Like rdzv_now_ms(), but it also counts the time for which the machine was suspended. */
static inline uint64_t rdzv_boot_time_ms(void)
{
    return rdzv_clock_us(CLOCK_BOOTTIME) / 1000;
}

/** The time of day, which may jump. It is for showing to people, and never for deadlines. */
static inline uint64_t rdzv_unix_time_ms(void)
{
    return rdzv_clock_us(CLOCK_REALTIME) / 1000;
}

/** The time @p duration_ms after @p start_ms, saturating at RDZV_NEVER. */
static inline uint64_t rdzv_after(uint64_t start_ms, uint64_t duration_ms)
{
    return duration_ms > RDZV_NEVER - start_ms ? RDZV_NEVER : start_ms + duration_ms;
}

static inline uint64_t rdzv_remaining_ms(uint64_t deadline_ms)
{
    if (deadline_ms == RDZV_NEVER)
        return RDZV_NEVER;

    uint64_t now = rdzv_now_ms();
    return deadline_ms > now ? deadline_ms - now : 0;
}

/** The timeout argument that makes poll() return by the deadline. */
static inline int rdzv_poll_timeout(uint64_t deadline_ms)
{
    uint64_t remaining = rdzv_remaining_ms(deadline_ms);

    if (remaining == RDZV_NEVER)
        return -1;
    return remaining > INT_MAX ? INT_MAX : (int)remaining;
}
