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
    int error; /* From taking its hold. */
    bool running, ending;
    atomic_bool stop;
    uint64_t error_seen_ms;     /* When NCCL first showed an error, or 0. */
    uint64_t call, call_due_ms; /* The last call that it saw, and when that is overdue. */

    pthread_mutex_t lock; /* Held while it uses the group or runs the callback, and for these: */
    bool muted;
    rdzv_comm_failure_fn *callback;
    void *context;
};

/** A communicator's entry in the list of the process's. */
struct rdzv_sibling {
    LIST_ENTRY(rdzv_sibling) link;
    struct rdzv_comm *comm; /* NULL unless it is listed. */
    pthread_t creator;
};

struct rdzv_cuda_state {
    struct rdzv_gpu gpu;
    CUdeviceptr board; /* As the GPU addresses it, or 0 if it cannot. */
    bool board_registered;

    atomic_bool bound;                /* The rank is in a call, which will return any failure. */
    CUstreamCaptureMode capture_mode; /* Of that call's thread. */

    _Atomic uint64_t submitting; /* The number of the call that is queueing work, or 0. */
    struct rdzv_batch batch;     /* The current call's stream, and work on its way there. */
    CUevent done;                /* Follows the last call's work. */
    bool untracked;              /* There is work that it does not follow. */

    CUstream side; /* For work beside the caller's stream. Made on first need. */
    CUevent link;  /* Orders the two. */
    bool forked;   /* The current call has work there. */

    uint64_t give_up_ms; /* See rdzv_cuda_limit(). */
    struct rdzv_watchdog watchdog;
    struct rdzv_sibling sibling;
};

static inline struct rdzv_cuda_state *rdzv_cuda_of(const struct rdzv_comm *comm)
{
    return comm->backend_state;
}

/* close.c */
enum rdzv_status rdzv_cuda_finish(struct rdzv_comm *comm);
enum rdzv_status rdzv_cuda_close(struct rdzv_comm *comm, bool *in_use);

/* memory.c */
enum rdzv_status rdzv_cuda_check_buffer(struct rdzv_comm *comm, const char *name,
                                        const void *buffer, size_t size);
enum rdzv_status rdzv_cuda_check_window(const struct rdzv_comm *comm, const char *name,
                                        const struct rdzv_window *window);
enum rdzv_status rdzv_cuda_share(struct rdzv_comm *comm, struct rdzv_window *window,
                                 struct rdzv_handle *handle);
enum rdzv_status rdzv_cuda_map(struct rdzv_comm *comm, struct rdzv_window *window, int peer,
                               const struct rdzv_handle *handle);

/* queue.c */
extern const struct rdzv_queue rdzv_cuda_queue;
enum rdzv_status rdzv_cuda_check_stream(struct rdzv_comm *comm, struct CUstream_st *stream,
                                        bool *capturing);
void rdzv_cuda_copy(struct rdzv_comm *comm, void *to, const void *from, size_t size);

/** rdzv_comm_fail(), for an error of the GPU or of NCCL, which a peer's death may explain. */
enum rdzv_status rdzv_cuda_fail(struct rdzv_comm *comm, enum rdzv_status status);

/** Get a stream that runs beside the current call's, from this point until the call's end. */
enum rdzv_status rdzv_cuda_fork(struct rdzv_comm *comm, CUstream *side);

/* reclaim.c */

/** When a step of cleaning up that began at @p since_ms has to give up. A failure brings it closer.
 */
uint64_t rdzv_cuda_limit(struct rdzv_comm *comm, uint64_t since_ms);

/** In such a step's loop: pause, and return whether there is time to look again. */
bool rdzv_cuda_linger(struct rdzv_comm *comm, uint64_t since_ms, unsigned *turn);

/* These three keep to that limit. Whatever the result, they are not to be tried again. */
enum rdzv_status rdzv_cuda_unmap(struct rdzv_comm *comm, struct rdzv_window *const *windows,
                                 size_t count);
enum rdzv_status rdzv_cuda_free(struct rdzv_comm *comm, struct rdzv_window *const *windows,
                                size_t count);
enum rdzv_status rdzv_cuda_unregister_board(struct rdzv_comm *comm);

/* siblings.c */
void rdzv_siblings_add(struct rdzv_comm *comm);
void rdzv_siblings_remove(struct rdzv_comm *comm);

/**
 * The failure of another communicator of this rank, if that one is holding its streams.
 * @param tell Whether the result will reach the program, so that those streams can be released.
 */
enum rdzv_status rdzv_siblings_check(struct rdzv_comm *comm, bool tell);

/* watchdog.c */
enum rdzv_status rdzv_watchdog_start(struct rdzv_comm *comm);
void rdzv_watchdog_on_failure(struct rdzv_comm *comm, rdzv_comm_failure_fn *callback,
                              void *context);

/** From now on it only releases streams, so the group and the callback's context may go. */
void rdzv_watchdog_mute(struct rdzv_comm *comm);

/** This also tells the peers that this rank no longer maps their memory. */
void rdzv_watchdog_stop(struct rdzv_comm *comm);

/** Whether a peer has died between its rdzv_watchdog_stop() and its rdzv_watchdog_depart(). */
bool rdzv_watchdog_sees_late_death(struct rdzv_comm *comm);

/** Once this rank has ended NCCL, for which its peers may be waiting. */
void rdzv_watchdog_depart(struct rdzv_comm *comm);

/** Whether a peer has stopped its watchdog, or died. */
bool rdzv_watchdog_has_let_go(struct rdzv_comm *comm, int peer);
