/* SPDX-License-Identifier: MIT */
/*
 * The layout of the control block: shared memory for a barrier with a payload. At each barrier
 * every rank publishes a call descriptor, and waits until all have. Descriptors are double-buffered
 * by the parity of the step: those of step k stay valid until their reader enters step k+1.
 */
#pragma once

#include <stdalign.h>

#include "collectives/core/call.h"
#include "common/error.h"

enum {
    /* Prevents false sharing, even on processors that fetch cache lines in pairs. */
    RDZV_ALIGN = 128,
    RDZV_DESC_BODY_MIN = 512,
};

/** A call descriptor. A call whose parts have one size uses only the first cache line. */
struct rdzv_call_desc {
    _Atomic uint64_t step; /* Written last, to publish the descriptor. */
    struct rdzv_signature signature;
    uint64_t size; /* The largest part that goes to another peer, or a new window's size. */
    union {
        uint64_t offset; /* Zero-copy: the send buffer's offset in its window. */
        uint64_t rounds; /* Staged: how many rounds the send buffer takes. */
    };
    uint64_t size_checksum; /* Compares variable sizes between nodes. See fabric/agree.c. */
    uint32_t window;        /* The ID of the send buffer's window, or 0 if it is staged. */
    uint8_t status;         /* Unless this is RDZV_OK, the body is an error message. */
    bool capturing;
    alignas(64) char body[];
};

/** If sizes vary, a call descriptor's body has one entry for each local rank. */
struct rdzv_part_entry {
    struct rdzv_part sent;
    struct rdzv_part staging; /* In the sender's staging area, if slots are fitted. */
    size_t received;          /* The size that the descriptor's owner expects from that rank. */
};

/** A rank's slot in the control block. Its two call descriptors follow it in memory. */
struct rdzv_rank_slot {
    alignas(RDZV_ALIGN) atomic_bool asleep;
    atomic_int processor;          /* Where the rank last waited or entered a barrier. */
    atomic_bool gone;              /* The rank is freeing the communicator. */
    pthread_mutex_t mapping_lock;  /* Robust. Held while the rank maps its peers' GPU memory. */
    atomic_bool stuck;             /* The rank has failed to unmap that memory. */
    pthread_mutex_t teardown_lock; /* Robust. Held after mapping_lock, until NCCL has ended. */
    atomic_bool died_in_teardown;
    struct rdzv_failure failure;
};

/** The head of the control block. The rank slots follow it, and then, on CUDA, the flags. */
struct rdzv_control_block {
    /* 0 while the communicator is healthy, then 1 + the local rank whose slot holds the failure. */
    alignas(RDZV_ALIGN) _Atomic uint32_t failed;
    _Atomic uint32_t abort_futex;                    /* Background threads sleep on this. */
    alignas(RDZV_ALIGN) _Atomic uint32_t wake_futex; /* Waiting ranks sleep on this. */
    _Atomic uint32_t sleepers;
};

static inline struct rdzv_call_desc *rdzv_desc_at(const struct rdzv_comm *comm, int local,
                                                  uint64_t step)
{
    return (void *)((char *)(comm->locals[local].slot + 1) + (step & 1) * comm->desc_size);
}

/** The call descriptor that a peer published at the last barrier. */
static inline const struct rdzv_call_desc *rdzv_desc_of(const struct rdzv_comm *comm, int local)
{
    return rdzv_desc_at(comm, local, comm->step);
}

/** The call descriptor that this rank will publish at the next barrier. */
static inline struct rdzv_call_desc *rdzv_next_desc(const struct rdzv_comm *comm)
{
    return rdzv_desc_at(comm, comm->local_rank, comm->step + 1);
}

/**
 * The flags are the barrier's counterpart on CUDA streams. This one holds the last step that the
 * stream of local rank @p writer has reached, for the streams of @p reader to wait on. After a
 * failure, a rank's watchdog releases its streams by setting that reader's flags past every step.
 */
static inline _Atomic uint64_t *rdzv_flag(const struct rdzv_comm *comm, int reader, int writer)
{
    return &comm->flags[(size_t)reader * (size_t)comm->local_size + (size_t)writer];
}

/**
 * A rank's gate is the flag that its stream waits on at the end of every call. The gate is open (0)
 * while the communicator is healthy, and closed (-1) from a failure until the rank's own release. A
 * released peer signals steps whose data is wrong, and the gate keeps that data from later kernels.
 */
static inline _Atomic uint64_t *rdzv_gate(const struct rdzv_comm *comm, int local)
{
    return rdzv_flag(comm, local, local);
}
