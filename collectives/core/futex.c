/* SPDX-License-Identifier: MIT */
/* Wraps the futex calls. Each rank sleeps on one bit of a bitset, so it can be woken alone. */
#include "collectives/core/futex.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/clock.h"

enum {
    BACK_OFF_YIELDS = 100,
    BACK_OFF_MAX_US = 1000,
};

static uint32_t bit_of(int local)
{
    return UINT32_C(1) << (local % 32);
}

/* The result is ignored, since the caller checks its condition again after any wake-up. */
static void futex_wait(_Atomic uint32_t *word, uint32_t seen, uint32_t bits, uint64_t timeout_ms)
{
    uint64_t until_ms = rdzv_after(rdzv_now_ms(), timeout_ms);
    struct timespec until = {(time_t)(until_ms / 1000), (long)(until_ms % 1000) * 1000000};

    syscall(SYS_futex, word, FUTEX_WAIT_BITSET, seen, until_ms == RDZV_NEVER ? NULL : &until, NULL,
            bits);
}

static void futex_wake(_Atomic uint32_t *word, uint32_t bits)
{
    atomic_fetch_add(word, 1);
    syscall(SYS_futex, word, FUTEX_WAKE_BITSET, INT_MAX, NULL, NULL, bits);
}

void rdzv_wake_local(struct rdzv_comm *comm, int local)
{
    if (atomic_load(&comm->locals[local].slot->asleep))
        futex_wake(&comm->control->wake_futex, bit_of(local));
}

void rdzv_wake_all(struct rdzv_comm *comm)
{
    futex_wake(&comm->control->wake_futex, FUTEX_BITSET_MATCH_ANY);
}

void rdzv_wake_futex_wait(struct rdzv_comm *comm, uint32_t seen, uint64_t timeout_ms)
{
    futex_wait(&comm->control->wake_futex, seen, bit_of(comm->local_rank), timeout_ms);
}

void rdzv_abort_futex_wake(struct rdzv_comm *comm)
{
    futex_wake(&comm->control->abort_futex, FUTEX_BITSET_MATCH_ANY);
}

void rdzv_abort_futex_wait(struct rdzv_comm *comm, uint32_t seen, uint64_t timeout_ms)
{
    futex_wait(&comm->control->abort_futex, seen, FUTEX_BITSET_MATCH_ANY, timeout_ms);
}

void rdzv_back_off(unsigned *turn)
{
    if (*turn < BACK_OFF_YIELDS)
        sched_yield();
    else
        usleep(MIN(*turn - BACK_OFF_YIELDS + 1, BACK_OFF_MAX_US / 10) * 10);
    *turn = MIN(*turn + 1, UINT_MAX - 1);
}
