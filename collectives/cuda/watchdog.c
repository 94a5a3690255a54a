/* SPDX-License-Identifier: MIT */
/*
 * A stream's wait has no timeout, so once a communicator fails a thread of ours has to end it. The
 * thread makes no CUDA call, since the driver may be what is stuck.
 *
 * It also holds its seat's robust mutex. The kernel gives that up if the process dies, so a peer
 * can tell a rank that still maps its memory from one that never will again.
 */
#include <errno.h>

#include "collectives/cuda/state.h"
#include "collectives/nccl/network.h"
#include "collectives/wait.h"
#include "common/clock.h"
#include "common/thread.h"

/* A wait compares by signed difference, so all ones would count as behind every step. */
#define RELEASED (UINT64_C(1) << 62)

enum {
    RELEASE_PERIOD_MS = 10
};

static void release_streams(struct rdzv_comm *comm)
{
    for (int peer = 0; peer < comm->peer_count; peer++)
        atomic_store(&comm->peers[peer].seat->flag, RELEASED);
}

static void *watch(void *argument)
{
    struct rdzv_comm *comm = argument;
    struct rdzv_watchdog *watchdog = &rdzv_cuda_of(comm)->watchdog;
    pthread_mutex_t *hold = &comm->peers[comm->me].seat->hold;
    int error = watchdog->error = pthread_mutex_lock(hold);

    sem_post(&watchdog->ready);
    if (error != 0)
        return NULL;

    for (;;) {
        uint32_t alarm = atomic_load(&comm->board->alarm);
        bool failed = rdzv_comm_has_failed(comm);

        if (atomic_load(&watchdog->stop))
            break;

        /* Again and again, as a slow peer's queued signal can overwrite a release. */
        if (failed) {
            release_streams(comm);
            rdzv_nccl_network_abort(comm);
        }
        rdzv_await_alarm(comm, alarm, failed ? RELEASE_PERIOD_MS : RDZV_NEVER);
    }
    pthread_mutex_unlock(hold);
    return NULL;
}

static int create_hold(pthread_mutex_t *hold)
{
    pthread_mutexattr_t attributes;
    int error = pthread_mutexattr_init(&attributes);

    if (error != 0)
        return error;
    error = pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    if (error == 0)
        error = pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    if (error == 0)
        error = pthread_mutex_init(hold, &attributes);
    pthread_mutexattr_destroy(&attributes);
    return error;
}

enum rdzv_status rdzv_watchdog_start(struct rdzv_comm *comm)
{
    struct rdzv_watchdog *watchdog = &rdzv_cuda_of(comm)->watchdog;

    errno = create_hold(&comm->peers[comm->me].seat->hold);
    if (errno != 0 || sem_init(&watchdog->ready, 0, 0) != 0)
        return rdzv_fail_errno("cannot prepare the watchdog");

    enum rdzv_status status = rdzv_thread_start(&watchdog->thread, "rdzv-watchdog", watch, comm);
    if (status != RDZV_OK)
        return status;
    watchdog->running = true;
    while (sem_wait(&watchdog->ready) != 0 && errno == EINTR)
        continue;
    errno = watchdog->error;
    return errno == 0 ? RDZV_OK : rdzv_fail_errno("cannot lock a mutex in shared memory");
}

void rdzv_watchdog_stop(struct rdzv_comm *comm)
{
    struct rdzv_watchdog *watchdog = &rdzv_cuda_of(comm)->watchdog;

    if (!watchdog->running)
        return;
    atomic_store(&watchdog->stop, true);
    rdzv_sound_alarm(comm);
    pthread_join(watchdog->thread, NULL);
    sem_destroy(&watchdog->ready);
    watchdog->running = false;
}

bool rdzv_watchdog_has_let_go(struct rdzv_comm *comm, int peer)
{
    pthread_mutex_t *hold = &comm->peers[peer].seat->hold;
    int error = pthread_mutex_trylock(hold);

    if (error == EOWNERDEAD)
        pthread_mutex_consistent(hold);
    if (error == 0 || error == EOWNERDEAD)
        pthread_mutex_unlock(hold);
    return error != EBUSY;
}
