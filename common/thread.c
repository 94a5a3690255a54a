/* SPDX-License-Identifier: MIT */
/* Starts a thread that takes no signals. */
#include "common/thread.h"

#include <errno.h>
#include <signal.h>

#include "common/error.h"

enum rdzv_status rdzv_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                                   void *argument)
{
    sigset_t all;
    sigset_t callers;

    /* The mask is inherited; blocking from inside the thread would leave a gap. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    if (error) {
        errno = error;
        return rdzv_fail_errno("start the thread %s", name);
    }
    (void)pthread_setname_np(*thread, name); /* A nameless thread works as well. */
    return RDZV_OK;
}
