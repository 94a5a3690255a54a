/* SPDX-License-Identifier: MIT */
/* The polling loop of every wait, and its choice between spinning, yielding and sleeping. */
#include "collectives/node/wait.h"

#include <sched.h>

#include "collectives/core/backend.h"
#include "collectives/core/failure.h"
#include "collectives/core/futex.h"
#include "collectives/node/p2p.h"
#include "common/clock.h"

enum {
    SPINS = 1000, /* Some tens of microseconds. */
    YIELDS = 400, /* A few hundred microseconds, unless others need the processor. */

    /* Bounds each sleep, since neither a cancellation nor an interrupt wakes the futex. */
    SLEEP_MS = RDZV_INTERRUPT_PERIOD_MS,

    SLOW_YIELD_US = 500, /* Less than any time slice. */
    YIELD_BACKOFF_GROWTH = 4,
    YIELD_BACKOFF_MAX_US = 250000,
};

static void relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

enum rdzv_status rdzv_progress(struct rdzv_comm *comm, bool *moved)
{
    enum rdzv_status status = rdzv_p2p_progress(comm, moved);

    return status == RDZV_OK && comm->host_net ? comm->host_net->progress(comm, moved) : status;
}

/** @param moved Set if a message made progress, which makes it worth staying awake. */
static enum rdzv_status poll_once(struct rdzv_comm *comm, const struct rdzv_condition *condition,
                                  bool *done, bool *moved)
{
    enum rdzv_status status = rdzv_progress(comm, moved);

    *done = condition->holds(comm, condition->context);
    return status;
}

static enum rdzv_status sleep_once(struct rdzv_comm *comm, const struct rdzv_condition *condition,
                                   bool *done, bool *moved)
{
    struct rdzv_control_block *control = comm->control;
    uint32_t seen = atomic_load(&control->wake_futex);

    /* Set the flag before the last poll, so that a concurrent wake-up cannot be lost. */
    atomic_store(&comm->slot->asleep, true);
    atomic_fetch_add(&control->sleepers, 1);

    enum rdzv_status status = poll_once(comm, condition, done, moved);
    if (status == RDZV_OK && !*done)
        status = rdzv_should_stop(comm);
    if (status == RDZV_OK && !*done && condition->check)
        status = condition->check(comm, condition->context);
    if (status == RDZV_OK && !*done && !*moved && !(comm->host_net && comm->host_net->wait(comm)))
        rdzv_wake_futex_wait(comm, seen, MIN((uint64_t)rdzv_comm_time_left(comm), SLEEP_MS));

    atomic_fetch_sub(&control->sleepers, 1);
    atomic_store(&comm->slot->asleep, false);
    return status;
}

int rdzv_publish_processor(struct rdzv_comm *comm)
{
    atomic_int *published = &comm->slot->processor;
    int processor = sched_getcpu();

    /* Write only on a change, so that the cache line stays valid in the peers' caches. */
    if (atomic_load_explicit(published, memory_order_relaxed) != processor)
        atomic_store_explicit(published, processor, memory_order_relaxed);
    return processor;
}

/** Spinning helps only if the peers can run meanwhile, on other processors. */
static bool may_spin(struct rdzv_comm *comm)
{
    /* A yield is cheap next to network latency, and lets the kernel process packets. */
    if (comm->oversubscribed || comm->host_net)
        return false;

    int processor = rdzv_publish_processor(comm);
    for (int local = 0; local < comm->local_size; local++) {
        const struct rdzv_rank_slot *slot = comm->locals[local].slot;

        if (local != comm->local_rank &&
            atomic_load_explicit(&slot->processor, memory_order_relaxed) == processor)
            return false;
    }
    return true;
}

/**
 * Yield, with exponential back-off. A yield is the cheapest way to hand the processor to a peer.
 * But if a busy process takes the processor instead, the yield costs a whole time slice, where a
 * sleeper would have been woken at once. So a slow yield suspends yields for a while, and for
 * longer each time that the next try is slow too.
 * @return false if yields are suspended, and the rank should sleep instead.
 */
static bool try_to_yield(struct rdzv_comm *comm)
{
    uint64_t start = rdzv_now_us();

    if (start < comm->yield_resume_us)
        return false;
    sched_yield();

    uint64_t took = rdzv_now_us() - start;
    if (took >= SLOW_YIELD_US) {
        bool again = start < comm->yield_resume_us + comm->yield_backoff_us;

        comm->yield_backoff_us = MIN(again ? comm->yield_backoff_us * YIELD_BACKOFF_GROWTH : took,
                                     (uint64_t)YIELD_BACKOFF_MAX_US);
        comm->yield_resume_us = start + took + comm->yield_backoff_us;
    }
    return true;
}

enum rdzv_status rdzv_await(struct rdzv_comm *comm, const struct rdzv_condition *condition)
{
    enum rdzv_status status = RDZV_OK;
    bool done = false;
    int spins = may_spin(comm) ? SPINS : 0, yields = YIELDS;

    while (status == RDZV_OK && !done) {
        bool moved = false;

        if (spins > 0) {
            spins--;
            relax();
            status = poll_once(comm, condition, &done, &moved);
        } else if (yields > 0) {
            status = poll_once(comm, condition, &done, &moved);
            if (status == RDZV_OK && !done)
                status = rdzv_should_stop(comm);
            if (status == RDZV_OK && !done)
                yields = try_to_yield(comm) ? yields - 1 : 0;
        } else {
            status = sleep_once(comm, condition, &done, &moved);
        }
        if (moved)
            yields = YIELDS;
    }
    return status;
}
