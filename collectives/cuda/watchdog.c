/* SPDX-License-Identifier: MIT */
/*
 * The watchdog thread of a communicator. A stream's wait on a flag has no timeout, so after a
 * failure the watchdog releases the streams by setting their flags, but only once the program has
 * been told of the failure (see rdzv_comm_tell()). Until a failure, it polls for NCCL's
 * asynchronous errors and for a call that is blocked in the driver. It makes no CUDA call, since
 * the driver may be what is stuck.
 *
 * The watchdog also holds the slot's mapping_lock, a robust mutex that the kernel releases if the
 * process dies. So a peer can tell whether this rank still maps the peer's memory.
 */
#include "collectives/cuda/watchdog.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "collectives/core/futex.h"
#include "collectives/cuda/network.h"
#include "collectives/cuda/state.h"
#include "common/clock.h"
#include "common/thread.h"
#include "common/units.h"

/* Ahead of every step. Not UINT64_MAX, since a stream's wait compares by signed difference. */
#define RELEASED (UINT64_C(1) << 62)

enum {
    POLL_PERIOD_MS = 100,
    RELEASE_PERIOD_MS = 10,

    /* Added to a deadline, so that a rank which can name the missing peer reports first. */
    BLOCKED_CALL_GRACE_MS = 400,

    PROPAGATION_MS = 50, /* Time for the daemon's announcement to reach other ranks. */
    RECONNECT_MS = 2000, /* Time for other ranks to reconnect to a restarted daemon. */
    ABORT_WAIT_MS = 250, /* How long the release waits for NCCL's abort. */
};

/** End the communicator on every node, with this thread's rdzv_errmsg(). */
static void fail(struct rdzv_comm *comm, enum rdzv_status status)
{
    rdzv_comm_record_failure(comm, status, rdzv_thread_failure());
    rdzv_spread_failure(comm->group, status);
}

/** A peer's death would explain the error, so the daemon gets a moment to name the peer. */
static void check_nccl(struct rdzv_comm *comm, struct rdzv_watchdog *watchdog)
{
    enum rdzv_status status = rdzv_nccl_network_check(comm, false);

    if (status == RDZV_OK)
        return;

    uint64_t now = rdzv_client_now(comm->client);
    if (watchdog->error_seen_ms == 0)
        watchdog->error_seen_ms = now;
    rdzv_close_gates(comm);
    if (now < watchdog->error_seen_ms + RDZV_LOSS_DETECTION_MS)
        return;
    rdzv_set_errmsg("%s (rank %d)", rdzv_errmsg(), comm->rank);
    fail(comm, status);
}

/** The driver blocks a thread whose stream's queue is full, and that thread cannot time out. */
static void check_deadline(struct rdzv_comm *comm, struct rdzv_watchdog *watchdog)
{
    uint64_t call = atomic_load(&comm->counter->entered), now = rdzv_client_now(comm->client);
    uint64_t timeout_ms = rdzv_client_timeout(comm->client, comm->options.timeout_ms);

    if (call != watchdog->call) {
        watchdog->call = call;
        watchdog->call_due_ms = rdzv_after(now + BLOCKED_CALL_GRACE_MS, timeout_ms);
    }
    if (atomic_load(&rdzv_cuda_of(comm)->submitting) != call || call == 0 ||
        now < watchdog->call_due_ms)
        return;
    rdzv_set_errmsg("timed out after %s waiting for the GPU to take more work (rank %d, in %s "
                    "#%" PRIu64 ")",
                    RDZV_DURATION(timeout_ms), comm->rank, atomic_load(&comm->counter->call), call);
    fail(comm, RDZV_ERR_TIMEOUT);
}

static void call_back(struct rdzv_comm *comm, struct rdzv_watchdog *watchdog)
{
    enum rdzv_status status = rdzv_comm_failure(comm);
    char message[RDZV_ERRMSG_MAX]; /* The callback's own calls may overwrite rdzv_errmsg(). */

    snprintf(message, sizeof(message), "%s", rdzv_errmsg());
    watchdog->callback(watchdog->context, status, message);
    watchdog->callback = NULL;
    atomic_store(&comm->told, true);
}

static void poll_failures(struct rdzv_comm *comm, struct rdzv_watchdog *watchdog)
{
    pthread_mutex_lock(&watchdog->lock);
    if (!watchdog->muted && !rdzv_comm_has_failed(comm))
        check_nccl(comm, watchdog);
    if (!watchdog->muted && !rdzv_comm_has_failed(comm))
        check_deadline(comm, watchdog);
    if (!watchdog->muted && rdzv_comm_has_failed(comm) && watchdog->callback)
        call_back(comm, watchdog);
    pthread_mutex_unlock(&watchdog->lock);
}

/*
 * A rank inside a call counts as told: a driver call that waits for a blocked stream would never
 * return otherwise. That is safe, since a call unbinds first and then checks for a failure.
 */
static bool is_told(struct rdzv_comm *comm)
{
    return rdzv_comm_has_failed(comm) &&
           (atomic_load(&rdzv_cuda_of(comm)->bound) || atomic_load(&comm->told));
}

/** Satisfy every wait of this rank's streams, the wait at the gate included. */
static void release_flags(struct rdzv_comm *comm)
{
    for (int local = 0; local < comm->local_size; local++)
        atomic_store(rdzv_flag(comm, comm->local_rank, local), RELEASED);
}

/*
 * An aborted or released rank may send its peers wrong data, and the gates of other nodes close
 * only when the daemon's announcement arrives. So the release waits for that without a limit. A
 * long wait means that the daemon was down, and that other ranks may still be reconnecting.
 */
static uint64_t choose_release_time(const struct rdzv_comm *comm, uint64_t told_ms, uint64_t now)
{
    if (!rdzv_comm_spans_nodes(comm))
        return now;
    if (rdzv_comm_awaits_announcement(comm))
        return RDZV_NEVER;
    return now + PROPAGATION_MS + MIN(now - told_ms, RECONNECT_MS);
}

static void keep_watch(struct rdzv_comm *comm, struct rdzv_watchdog *watchdog)
{
    uint64_t told_ms = 0, release_ms = RDZV_NEVER;

    for (;;) {
        uint32_t seen = atomic_load(&comm->control->abort_futex);

        if (atomic_load(&watchdog->stop))
            return;

        /* Sampled first, so that a callback which is due runs before the release. */
        bool told = is_told(comm);
        poll_failures(comm, watchdog);

        uint64_t now = rdzv_now_ms();
        if (told_ms == 0 && (told || atomic_load(&comm->told)))
            told_ms = now;
        if (told_ms != 0 && release_ms == RDZV_NEVER)
            release_ms = choose_release_time(comm, told_ms, now);

        /*
         * NCCL is aborted first, before the released streams can feed it wrong data. The release is
         * repeated, as a slow peer's queued signal can overwrite it.
         */
        if (now >= release_ms &&
            (rdzv_nccl_network_abort(comm) || now - release_ms >= ABORT_WAIT_MS))
            release_flags(comm);
        rdzv_abort_futex_wait(comm, seen, told_ms != 0 ? RELEASE_PERIOD_MS : POLL_PERIOD_MS);
    }
}

static void *watch(void *argument)
{
    struct rdzv_comm *comm = argument;
    struct rdzv_watchdog *watchdog = &rdzv_cuda_of(comm)->watchdog;
    pthread_mutex_t *mapping_lock = &comm->slot->mapping_lock;
    int error = watchdog->error = pthread_mutex_lock(mapping_lock);

    sem_post(&watchdog->ready);
    if (error != 0)
        return NULL;
    keep_watch(comm, watchdog);

    /* A graph's replay may still reach the gate, and no thread would be left to open it. */
    release_flags(comm);
    pthread_mutex_unlock(mapping_lock);
    return NULL;
}

static int create_robust_mutex(pthread_mutex_t *mutex)
{
    pthread_mutexattr_t attributes;
    int error = pthread_mutexattr_init(&attributes);

    if (error != 0)
        return error;
    error = pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    if (error == 0)
        error = pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    if (error == 0)
        error = pthread_mutex_init(mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
    return error;
}

enum rdzv_status rdzv_watchdog_start(struct rdzv_comm *comm)
{
    struct rdzv_watchdog *watchdog = &rdzv_cuda_of(comm)->watchdog;

    watchdog->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    errno = create_robust_mutex(&comm->slot->mapping_lock);
    if (errno == 0)
        errno = create_robust_mutex(&comm->slot->teardown_lock);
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

void rdzv_watchdog_on_failure(struct rdzv_comm *comm, rdzv_comm_failure_fn *callback, void *context)
{
    struct rdzv_watchdog *watchdog = &rdzv_cuda_of(comm)->watchdog;

    pthread_mutex_lock(&watchdog->lock);
    watchdog->callback = callback;
    watchdog->context = context;
    pthread_mutex_unlock(&watchdog->lock);
    rdzv_abort_futex_wake(comm);
}

void rdzv_watchdog_mute(struct rdzv_comm *comm)
{
    struct rdzv_watchdog *watchdog = &rdzv_cuda_of(comm)->watchdog;

    if (!watchdog->running)
        return;
    pthread_mutex_lock(&watchdog->lock);
    watchdog->muted = true;
    pthread_mutex_unlock(&watchdog->lock);
}

void rdzv_watchdog_stop(struct rdzv_comm *comm)
{
    struct rdzv_watchdog *watchdog = &rdzv_cuda_of(comm)->watchdog;

    if (!watchdog->running)
        return;
    watchdog->in_teardown = pthread_mutex_lock(&comm->slot->teardown_lock) == 0;
    atomic_store(&watchdog->stop, true);
    rdzv_abort_futex_wake(comm);
    pthread_join(watchdog->thread, NULL);
    sem_destroy(&watchdog->ready);
    watchdog->running = false;
}

void rdzv_watchdog_end_teardown(struct rdzv_comm *comm)
{
    if (rdzv_cuda_of(comm)->watchdog.in_teardown)
        pthread_mutex_unlock(&comm->slot->teardown_lock);
}
