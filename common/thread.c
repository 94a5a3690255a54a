/* SPDX-License-Identifier: MIT */
/* Sets up threads and condition variables. On Linux these calls on attributes cannot fail. */
#include "common/thread.h"

#include <errno.h>
#include <signal.h>

#include "common/error.h"

/* NCCL's init can overflow the 2 MiB that glibc gives a thread under "ulimit -s unlimited". */
enum {
    STACK_SIZE_MIN = 8 << 20
};

enum rdzv_status rdzv_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                                   void *argument)
{
    pthread_attr_t attributes;
    size_t stack_size = 0;
    sigset_t all, callers;

    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &stack_size);
    if (stack_size < STACK_SIZE_MIN)
        pthread_attr_setstacksize(&attributes, STACK_SIZE_MIN);

    /* The new thread inherits the mask. If it blocked signals itself, one could arrive first. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    int error = pthread_create(thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    pthread_attr_destroy(&attributes);
    if (error) {
        errno = error;
        return rdzv_fail_errno("start the thread %s", name);
    }
    (void)pthread_setname_np(*thread, name); /* A nameless thread works as well. */
    return RDZV_OK;
}

void rdzv_monotonic_cond_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;

    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool rdzv_cond_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline_ms)
{
    const struct timespec deadline = {.tv_sec = (time_t)(deadline_ms / 1000),
                                      .tv_nsec = (long)(deadline_ms % 1000) * 1000000};

    return pthread_cond_timedwait(condition, lock, &deadline) == 0;
}
