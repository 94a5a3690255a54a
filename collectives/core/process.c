/* SPDX-License-Identifier: MIT */
/* Makes the process's token, and clears it in a forked child. */
#include "collectives/core/process.h"

#include <pthread.h>
#include <stdatomic.h>

#include "common/error.h"
#include "common/io.h"

static _Atomic uint64_t current;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static int watch_error;

static void forget(void)
{
    atomic_store(&current, 0);
}

static void watch_forks(void)
{
    watch_error = pthread_atfork(NULL, NULL, forget);
}

enum rdzv_status rdzv_process_token(uint64_t *token)
{
    uint64_t fresh, none = 0;

    pthread_once(&once, watch_forks);
    if (watch_error != 0)
        return rdzv_fail_nomem("a fork handler");
    if (!rdzv_random_bytes(&fresh, sizeof(fresh)))
        return rdzv_fail_errno("cannot read random bytes");
    atomic_compare_exchange_strong(&current, &none, fresh | 1);
    *token = atomic_load(&current);
    return RDZV_OK;
}

bool rdzv_process_is(uint64_t token)
{
    return atomic_load_explicit(&current, memory_order_relaxed) == token;
}
