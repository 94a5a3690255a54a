/* SPDX-License-Identifier: MIT */
/* What the files of the CUDA back end share. */
#pragma once

#include <semaphore.h>
#include <sys/queue.h>

#include "collectives/core/failure.h"
#include "collectives/cuda/batch.h"

struct rdzv_watchdog {
    pthread_t thread;
    sem_t ready;
    int error; /* From taking its mapping lock. */
    bool running, in_teardown;
    atomic_bool stop;
    uint64_t error_seen_ms;     /* When NCCL first showed an error, or 0. */
    uint64_t call, call_due_ms; /* The last call that it saw, and when that is overdue. */

    pthread_mutex_t lock; /* Held while it uses the group or runs the callback, and for these: */
    bool muted;
    rdzv_comm_failure_fn *callback;
    void *context;
};

/** A communicator's entry in the list of the process's. */
struct rdzv_registry_entry {
    LIST_ENTRY(rdzv_registry_entry) link;
    struct rdzv_comm *comm; /* NULL unless it is in the list. */
    pthread_t creator;
};

struct rdzv_cuda_state {
    struct rdzv_gpu gpu;
    CUdeviceptr control; /* As the GPU addresses it, or 0 if it cannot. */
    bool control_registered;

    atomic_bool bound;                /* The rank is in a call, which will return any failure. */
    CUstreamCaptureMode capture_mode; /* Of that call's thread. */

    _Atomic uint64_t submitting; /* The number of the call that is queueing work, or 0. */
    struct rdzv_batch batch;     /* The current call's stream, and work on its way there. */
    CUevent done;                /* Follows the last call's work. */
    bool untracked;              /* There is work that it does not follow. */

    CUstream side; /* For work beside the caller's stream. Made on first need. */
    CUevent order; /* Orders the two. */
    bool forked;   /* The current call has work there. */

    uint64_t give_up_ms; /* See rdzv_cuda_limit(). */
    struct rdzv_watchdog watchdog;
    struct rdzv_registry_entry entry;
};

static inline struct rdzv_cuda_state *rdzv_cuda_of(const struct rdzv_comm *comm)
{
    return comm->backend_state;
}

/* These two are described with struct rdzv_backend. */
enum rdzv_status rdzv_cuda_bind(struct rdzv_comm *comm);
void rdzv_cuda_unbind(struct rdzv_comm *comm);

/** rdzv_comm_fail(), for an error of the GPU or of NCCL, which a peer's death may explain. */
enum rdzv_status rdzv_cuda_fail(struct rdzv_comm *comm, enum rdzv_status status);

/** Make the later work of stream @p after wait for what is on stream @p before now. */
enum rdzv_status rdzv_cuda_order(const struct rdzv_cuda_state *cuda, CUstream before,
                                 CUstream after);

/** Get a stream that runs beside the current call's, from this point until the call's end. */
enum rdzv_status rdzv_cuda_fork(struct rdzv_comm *comm, CUstream *side);
