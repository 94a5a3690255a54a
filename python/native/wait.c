/* SPDX-License-Identifier: MIT */
/* Polls for signals from inside the libraries' waits, so that no signal's setting is touched. */
#include "python/native/wait.h"

#include <sys/syscall.h>

#include "common/clock.h"

/* Collectives ask far more often than the GIL is worth taking. */
enum {
    SIGNAL_PERIOD_MS = 15
};

/* Only that thread runs Python's handlers, so no other need take the GIL. */
static bool is_main_thread(void)
{
    return syscall(SYS_gettid) == getpid();
}

static void run_signal_handlers(struct wait *wait)
{
    PyEval_RestoreThread(wait->thread);
    if (PyErr_CheckSignals() != 0)
        PyErr_Fetch(&wait->raised[0], &wait->raised[1], &wait->raised[2]);
    PyEval_SaveThread();
}

static bool is_set(const atomic_bool *flag)
{
    return flag && atomic_load(flag);
}

static bool should_stop(void *context)
{
    struct wait *wait = context;
    uint64_t now = rdzv_now_ms();

    /* The clock is first read here, so that a call which never waits does not read it. */
    if (wait->began_ms == 0)
        wait->began_ms = wait->signals_checked_ms = now;
    if (!wait->raised[0] && now >= wait->signals_checked_ms + SIGNAL_PERIOD_MS) {
        wait->signals_checked_ms = now;
        if (is_main_thread())
            run_signal_handlers(wait);
    }
    return wait->raised[0] || is_set(wait->stop_flags[0]) || is_set(wait->stop_flags[1]) ||
           (wait->limit_ms > 0 && now >= wait->began_ms + wait->limit_ms);
}

void wait_begin(struct wait *wait)
{
    wait->outer = rdzv_thread_set_interrupt((struct rdzv_interrupt){should_stop, wait});
    wait->thread = PyEval_SaveThread();
}

bool wait_end(struct wait *wait)
{
    rdzv_thread_set_interrupt(wait->outer);
    PyEval_RestoreThread(wait->thread);
    if (!wait->raised[0])
        return true;
    PyErr_Restore(wait->raised[0], wait->raised[1], wait->raised[2]);
    return false;
}
