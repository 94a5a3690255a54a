/* SPDX-License-Identifier: MIT */
/* What the files of the CUDA back end share. */
#pragma once

#include <semaphore.h>

#include "collectives/cuda/driver.h"
#include "collectives/failure.h"

struct rdzv_watchdog {
    pthread_t thread;
    sem_t ready;
    int error; /* From taking its hold. */
    bool running;
    atomic_bool stop;
};

struct rdzv_cuda_state {
    struct rdzv_gpu gpu;
    CUdeviceptr board; /* As the GPU addresses it. */
    bool board_registered;

    CUstream stream; /* Of the current call. */
    CUevent done;    /* Follows the last call's work. */
    bool untracked;  /* There is work that it does not follow. */

    struct rdzv_watchdog watchdog;
};

static inline struct rdzv_cuda_state *rdzv_cuda_of(const struct rdzv_comm *comm)
{
    return comm->backend_state;
}

/* memory.c */
enum rdzv_status rdzv_cuda_check_buffer(struct rdzv_comm *comm, const char *name,
                                        const void *buffer, size_t size);
enum rdzv_status rdzv_cuda_share(struct rdzv_comm *comm, struct rdzv_window *window,
                                 struct rdzv_handle *handle);
enum rdzv_status rdzv_cuda_map(struct rdzv_comm *comm, struct rdzv_window *window, int peer,
                               const struct rdzv_handle *handle);
enum rdzv_status rdzv_cuda_unmap(struct rdzv_comm *comm, struct rdzv_window *window);
void rdzv_cuda_release(struct rdzv_comm *comm, struct rdzv_window *window);

/* queue.c */
extern const struct rdzv_queue rdzv_cuda_queue;
enum rdzv_status rdzv_cuda_check_stream(struct rdzv_comm *comm, struct CUstream_st *stream,
                                        bool *capturing);
void rdzv_cuda_copy(struct rdzv_comm *comm, void *to, const void *from, size_t size);

/* watchdog.c */
enum rdzv_status rdzv_watchdog_start(struct rdzv_comm *comm);

/** This also tells the peers that this rank no longer maps their memory. */
void rdzv_watchdog_stop(struct rdzv_comm *comm);

/** Whether a peer has stopped its watchdog, or died. */
bool rdzv_watchdog_has_let_go(struct rdzv_comm *comm, int peer);
