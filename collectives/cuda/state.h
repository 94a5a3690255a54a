/* SPDX-License-Identifier: MIT */
/* The state of a communicator on CUDA, which the files of the CUDA back end share. */
#pragma once

#include <semaphore.h>
#include <sys/queue.h>

#include "collectives/core/failure.h"
#include "collectives/cuda/batch.h"

struct rdzv_watchdog {
    pthread_t thread;
    sem_t ready; /* Posted once the thread has tried to take the slot's mapping_lock. */
    int error;   /* The result of that attempt. */
    bool running, in_teardown; /* in_teardown: the rank holds its slot's teardown_lock. */
    atomic_bool stop;
    uint64_t error_seen_ms;     /* When NCCL first showed an error, or 0. */
    uint64_t call, call_due_ms; /* The last call number seen, and when that call is overdue. */

    pthread_mutex_t lock; /* Held to use the group, to run the callback, and for these fields: */
    bool muted;
    rdzv_comm_failure_fn *callback;
    void *context;
};

/** A communicator's entry in the process-wide list. See registry.h. */
struct rdzv_registry_entry {
    LIST_ENTRY(rdzv_registry_entry) link;
    struct rdzv_comm *comm; /* NULL unless it is in the list. */
    pthread_t creator;      /* The thread that made it, which identifies its rank. */
};

struct rdzv_cuda_state {
    struct rdzv_gpu gpu;
    CUdeviceptr control; /* The control block's device address, or 0 if it has none. */
    bool control_registered;

    atomic_bool bound;                /* The rank is in a call, which will return any failure. */
    CUstreamCaptureMode capture_mode; /* The calling thread's mode, restored by unbind. */

    _Atomic uint64_t submitting; /* The number of the call that is queueing work, or 0. */
    struct rdzv_batch batch;     /* The current call's stream, and its unsubmitted work. */
    CUevent done;                /* Recorded after the last call's work. */
    CUevent mark;                /* For rdzv_comm_advance_mark(). Created lazily. */
    bool untracked;              /* Some work is queued that "done" does not cover. */

    CUstream side; /* Runs NCCL concurrently with the caller's stream. Created lazily. */
    CUevent order; /* For rdzv_cuda_order(). */
    bool forked;   /* The current call has work on the side stream. */

    uint64_t give_up_ms; /* See rdzv_cuda_limit(). */
    struct rdzv_watchdog watchdog;
    struct rdzv_registry_entry entry;
};

static inline struct rdzv_cuda_state *rdzv_cuda_of(const struct rdzv_comm *comm)
{
    return comm->backend_state;
}

/* These two implement bind() and unbind() of struct rdzv_backend. */
enum rdzv_status rdzv_cuda_bind(struct rdzv_comm *comm);
void rdzv_cuda_unbind(struct rdzv_comm *comm);

/** rdzv_comm_fail() for a GPU or NCCL error. A peer's death, if there is one, is reported. */
enum rdzv_status rdzv_cuda_fail(struct rdzv_comm *comm, enum rdzv_status status);

/** Make future work on stream @p after wait for the work that is on stream @p before now. */
enum rdzv_status rdzv_cuda_order(const struct rdzv_cuda_state *cuda, CUstream before,
                                 CUstream after);

/** Fork the side stream from the current call's stream. The end of the call joins the two. */
enum rdzv_status rdzv_cuda_fork(struct rdzv_comm *comm, CUstream *side);
