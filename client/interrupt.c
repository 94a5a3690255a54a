/* SPDX-License-Identifier: MIT */
/* Each thread's interrupt: a check of the program's, which can end the thread's current call. */
#include <errno.h>

#include "client/private.h"
#include "common/error.h"

static _Thread_local struct rdzv_interrupt current;

struct rdzv_interrupt rdzv_thread_set_interrupt(struct rdzv_interrupt interrupt)
{
    struct rdzv_interrupt previous = current;

    current = interrupt;
    return previous;
}

/* The check may call rdzv. Such calls must not run it again, nor replace the outer call's error. */
static bool run_check(void)
{
    const struct rdzv_interrupt interrupt = rdzv_thread_set_interrupt((struct rdzv_interrupt){0});
    const struct rdzv_failure failure = *rdzv_thread_failure();
    int saved_errno = errno;
    bool interrupted = interrupt.check(interrupt.context);

    errno = saved_errno;
    rdzv_set_failure(&failure);
    current = interrupt;
    return interrupted;
}

bool rdzv_thread_has_interrupt(void)
{
    return current.check != NULL;
}

bool rdzv_thread_is_interrupted(void)
{
    return current.check && run_check();
}
