/* SPDX-License-Identifier: MIT */
/* Waits and wake-ups, on futexes in the board. */
#include "collectives/node/wait.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "collectives/core/backend.h"
#include "collectives/core/failure.h"
#include "collectives/node/p2p.h"
#include "common/clock.h"
#include "common/units.h"

enum {
    SPINS = 1000,  /* Some tens of microseconds. */
    YIELDS = 400,  /* A few hundred more, unless others need the processor. */
    SLEEP_MS = 50, /* Nobody rings the bell for a cancellation. */
    FIRST_REPORT_MS = 1000,
    BACK_OFF_YIELDS = 100,
    BACK_OFF_MAX_US = 1000,
};

static void relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static uint32_t bit_of(int peer)
{
    return UINT32_C(1) << (peer % 32);
}

/* Whatever ends the sleep, the caller looks again, so the result does not matter. */
static void futex_sleep(_Atomic uint32_t *word, uint32_t seen, uint32_t bits, uint64_t until_ms)
{
    struct timespec until = {(time_t)(until_ms / 1000), (long)(until_ms % 1000) * 1000000};

    syscall(SYS_futex, word, FUTEX_WAIT_BITSET, seen, until_ms == RDZV_NEVER ? NULL : &until, NULL,
            bits);
}

static void futex_ring(_Atomic uint32_t *word, uint32_t bits)
{
    atomic_fetch_add(word, 1);
    syscall(SYS_futex, word, FUTEX_WAKE_BITSET, INT_MAX, NULL, NULL, bits);
}

void rdzv_wake_peer(struct rdzv_comm *comm, int peer)
{
    if (atomic_load(&comm->peers[peer].seat->asleep))
        futex_ring(&comm->board->bell, bit_of(peer));
}

void rdzv_wake_all(struct rdzv_comm *comm)
{
    futex_ring(&comm->board->bell, FUTEX_BITSET_MATCH_ANY);
}

void rdzv_sound_alarm(struct rdzv_comm *comm)
{
    futex_ring(&comm->board->alarm, FUTEX_BITSET_MATCH_ANY);
}

void rdzv_await_alarm(struct rdzv_comm *comm, uint32_t seen, uint64_t timeout_ms)
{
    futex_sleep(&comm->board->alarm, seen, FUTEX_BITSET_MATCH_ANY,
                rdzv_after(rdzv_now_ms(), timeout_ms));
}

void rdzv_back_off(unsigned *turn)
{
    if (*turn < BACK_OFF_YIELDS)
        sched_yield();
    else
        usleep(MIN(*turn - BACK_OFF_YIELDS + 1, BACK_OFF_MAX_US / 10) * 10);
    *turn = MIN(*turn + 1, UINT_MAX - 1);
}

/*
 * Only the daemon knows that a rank of another node left before this call, and it learns of the
 * call from heartbeats, which are rare. So a long wait sends some early, at doubling intervals.
 */
static void report_long_wait(struct rdzv_comm *comm, uint64_t now)
{
    uint64_t waited = now - comm->waiting_since_ms;

    if (waited >= MAX(FIRST_REPORT_MS, 2 * comm->reported_after_ms)) {
        comm->reported_after_ms = waited;
        rdzv_client_report_progress(comm->client);
    }
}

enum rdzv_status rdzv_check_patience(struct rdzv_comm *comm)
{
    if (rdzv_comm_has_failed(comm))
        return rdzv_comm_health(comm);
    if (rdzv_client_is_cancelled(comm->client))
        return rdzv_fail(RDZV_ERR_CANCELLED, "cancelled");

    uint64_t deadline = rdzv_comm_deadline(comm), now = rdzv_client_now(comm->client);
    if (rdzv_comm_spans_nodes(comm))
        report_long_wait(comm, now);
    if (now < deadline)
        return RDZV_OK;

    return rdzv_fail(RDZV_ERR_TIMEOUT, "timed out after %s",
                     RDZV_DURATION(deadline - comm->waiting_since_ms));
}

enum rdzv_status rdzv_progress(struct rdzv_comm *comm, bool *moved)
{
    const struct rdzv_carrier *carrier = rdzv_carrier_of(comm);
    enum rdzv_status status = rdzv_messages_progress(comm, moved);

    return status == RDZV_OK && carrier ? carrier->progress(comm, moved) : status;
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
    const struct rdzv_carrier *carrier = rdzv_carrier_of(comm);
    struct rdzv_board *board = comm->board;
    struct rdzv_seat *seat = comm->peers[comm->me].seat;
    uint32_t bell = atomic_load(&board->bell);

    /* Announce the sleep before the last look: a waker does the same in the opposite order. */
    atomic_store(&seat->asleep, true);
    atomic_fetch_add(&board->sleepers, 1);

    enum rdzv_status status = poll_once(comm, condition, done, moved);
    if (status == RDZV_OK && !*done)
        status = rdzv_check_patience(comm);
    if (status == RDZV_OK && !*done && condition->check)
        status = condition->check(comm, condition->context);
    if (status == RDZV_OK && !*done && !*moved && !(carrier && carrier->doze(comm)))
        futex_sleep(&board->bell, bell, bit_of(comm->me),
                    rdzv_now_ms() + MIN((uint64_t)rdzv_comm_time_left(comm), SLEEP_MS));

    atomic_fetch_sub(&board->sleepers, 1);
    atomic_store(&seat->asleep, false);
    return status;
}

int rdzv_publish_processor(struct rdzv_comm *comm)
{
    atomic_int *published = &comm->peers[comm->me].seat->processor;
    int processor = sched_getcpu();

    /* The peers keep this line in their caches for as long as it is not written. */
    if (atomic_load_explicit(published, memory_order_relaxed) != processor)
        atomic_store_explicit(published, processor, memory_order_relaxed);
    return processor;
}

/** Spinning gains only if the peers can run meanwhile. */
static bool may_spin(struct rdzv_comm *comm)
{
    /* Beside a trip through the network a yield costs nothing, and the kernel has work to do. */
    if (comm->crowded || rdzv_carrier_of(comm))
        return false;

    int processor = rdzv_publish_processor(comm);
    for (int peer = 0; peer < comm->peer_count; peer++) {
        const struct rdzv_seat *seat = comm->peers[peer].seat;

        if (peer != comm->me &&
            atomic_load_explicit(&seat->processor, memory_order_relaxed) == processor)
            return false;
    }
    return true;
}

/** @return false if yields are banned, and the rank should sleep instead. */
static bool try_to_yield(struct rdzv_comm *comm)
{
    uint64_t start = rdzv_now_us();

    if (rdzv_yield_is_banned(&comm->yield_ban, start))
        return false;
    sched_yield();
    rdzv_yield_took(&comm->yield_ban, start, rdzv_now_us());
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
                status = rdzv_check_patience(comm);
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
