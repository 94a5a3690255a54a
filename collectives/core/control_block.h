/* SPDX-License-Identifier: MIT */
/*
 * The control block: shared memory for the node barrier. At each barrier every rank publishes a
 * call descriptor, and waits until all have. Descriptors are double-buffered: no rank comes to
 * barrier k+2 before all have come to k+1, so until a rank moves on it may read those of k.
 */
#pragma once

#include <stdalign.h>

#include "collectives/core/call.h"
#include "common/error.h"

enum {
    /* Processors fetch cache lines in pairs, so words with different writers lie this far apart. */
    RDZV_ALIGN = 128,
    RDZV_DESC_BODY_MIN = 512,
};

/** All that a call of uniform parts posts lies in one cache line. */
struct rdzv_call_desc {
    _Atomic uint64_t step;
    struct rdzv_signature signature;
    uint64_t size; /* Of the largest part that goes to another peer, or of a new window. */
    union {
        uint64_t offset; /* Of the send buffer in its window. */
        uint64_t rounds; /* That it takes to stage the send buffer. */
    };
    uint64_t size_checksum; /* A digest of its parts' sizes, for comparing them between nodes. */
    uint32_t window;        /* 0 if the send buffer is staged. */
    uint8_t status;         /* Unless it is RDZV_OK, the body is a message. */
    bool capturing;
    alignas(64) char body[];
};

/** The body of a descriptor for variable-size parts has one of these for each peer. */
struct rdzv_part_entry {
    struct rdzv_part sent;
    struct rdzv_part staging; /* In the sender's staging area, if slots are fitted. */
    size_t received;
};

/** One rank's slot. Its two call descriptors follow it. */
struct rdzv_rank_slot {
    alignas(RDZV_ALIGN) atomic_bool asleep;
    atomic_int processor;          /* Where it last waited or came to a barrier. */
    atomic_bool gone;              /* It is freeing the communicator, and will post nothing more. */
    pthread_mutex_t mapping_lock;  /* Robust, and held while it maps its peers' GPU memory. */
    atomic_bool stuck;             /* It could not unmap that memory after all. */
    pthread_mutex_t teardown_lock; /* Robust, and held from then until NCCL has ended. */
    atomic_bool died_in_teardown;
    struct rdzv_failure failure;
};

struct rdzv_control_block {
    alignas(RDZV_ALIGN) _Atomic uint32_t failed;     /* 1 + the failure's local rank. */
    _Atomic uint32_t abort_futex;                    /* The futex that watchdogs sleep on. */
    alignas(RDZV_ALIGN) _Atomic uint32_t wake_futex; /* The futex that ranks sleep on. */
    _Atomic uint32_t sleepers;
};

static inline struct rdzv_call_desc *rdzv_desc_at(const struct rdzv_comm *comm, int local,
                                                  uint64_t step)
{
    return (void *)((char *)(comm->locals[local].slot + 1) + (step & 1) * comm->desc_size);
}

/** What a peer posted at the last barrier. */
static inline const struct rdzv_call_desc *rdzv_desc_of(const struct rdzv_comm *comm, int local)
{
    return rdzv_desc_at(comm, local, comm->step);
}

/** The descriptor that this rank will post next. */
static inline struct rdzv_call_desc *rdzv_next_desc(const struct rdzv_comm *comm)
{
    return rdzv_desc_at(comm, comm->local_rank, comm->step + 1);
}

/**
 * The last step that the stream of local rank @p writer has reached, for the streams of @p reader.
 * Each reader has flags of its own, so that it can be released alone.
 */
static inline _Atomic uint64_t *rdzv_flag(const struct rdzv_comm *comm, int reader, int writer)
{
    return &comm->flags[(size_t)reader * (size_t)comm->local_size + (size_t)writer];
}

/**
 * A released rank goes on to signal steps whose data is wrong. So every call ends with a wait for
 * the rank's gate, a flag that is 0 in health, and behind 0 from a failure until its own release.
 */
static inline _Atomic uint64_t *rdzv_gate(const struct rdzv_comm *comm, int local)
{
    return rdzv_flag(comm, local, local);
}
