/* SPDX-License-Identifier: MIT */
/*
 * The shared memory where the ranks of a node meet. At each meeting every rank posts a note, and
 * waits until all have. A rank has two notes and uses them in turn: it cannot come to meeting k+2
 * before all have come to k+1, so until a rank moves on it may read what was posted at k.
 */
#pragma once

#include <stdalign.h>

#include "collectives/core/call.h"
#include "common/error.h"

enum {
    /* Processors fetch cache lines in pairs, so words with different writers lie this far apart. */
    RDZV_LINE = 128,
    RDZV_NOTE_BODY_MIN = 512,
};

/** All that a call of uniform parts posts lies in one cache line. */
struct rdzv_note {
    _Atomic uint64_t step;
    struct rdzv_signature signature;
    uint64_t size; /* Of the largest part that goes to another peer, or of a new window. */
    union {
        uint64_t offset; /* Of the send buffer in its window. */
        uint64_t rounds; /* That it takes to stage the send buffer. */
    };
    uint64_t balance; /* A digest of its listed sizes, for comparing them between nodes. */
    uint32_t window;  /* 0 if the send buffer is staged. */
    uint8_t status;   /* Unless it is RDZV_OK, the body is a message. */
    bool capturing;
    alignas(64) char body[];
};

/** The body of a note for listed parts has one of these for each peer. */
struct rdzv_listing {
    struct rdzv_part sent;
    struct rdzv_part lane; /* In the sender's staging area, if lanes are fitted. */
    size_t received;
};

/** One rank's place. Its two notes follow it. */
struct rdzv_seat {
    alignas(RDZV_LINE) atomic_bool asleep;
    atomic_int processor;   /* Where it last waited or met its peers. */
    atomic_bool gone;       /* It is freeing the communicator, and will post nothing more. */
    pthread_mutex_t hold;   /* Robust, and held for as long as it maps its peers' GPU memory. */
    atomic_bool stuck;      /* It could not unmap that memory after all. */
    pthread_mutex_t ending; /* Robust, and held from the end of the hold to the end of NCCL. */
    atomic_bool died_ending;
    struct rdzv_failure failure;
};

struct rdzv_board {
    alignas(RDZV_LINE) _Atomic uint32_t failed; /* 1 + the peer whose seat holds the failure. */
    _Atomic uint32_t alarm;                     /* The futex that watchdogs sleep on. */
    alignas(RDZV_LINE) _Atomic uint32_t bell;   /* The futex that ranks sleep on. */
    _Atomic uint32_t sleepers;
};

static inline struct rdzv_note *rdzv_note_at(const struct rdzv_comm *comm, int peer, uint64_t step)
{
    return (void *)((char *)(comm->peers[peer].seat + 1) + (step & 1) * comm->note_size);
}

/** What a peer posted at the last meeting. */
static inline const struct rdzv_note *rdzv_note_of(const struct rdzv_comm *comm, int peer)
{
    return rdzv_note_at(comm, peer, comm->step);
}

/** The note that this rank will post next. */
static inline struct rdzv_note *rdzv_next_note(const struct rdzv_comm *comm)
{
    return rdzv_note_at(comm, comm->me, comm->step + 1);
}

/**
 * The last step that the stream of peer @p writer has reached, for the streams of peer @p reader.
 * Each reader has flags of its own, so that it can be released alone.
 */
static inline _Atomic uint64_t *rdzv_flag(const struct rdzv_comm *comm, int reader, int writer)
{
    return &comm->flags[(size_t)reader * (size_t)comm->peer_count + (size_t)writer];
}

/**
 * A released rank goes on to signal steps whose data is wrong. So every call ends with a wait for
 * the rank's gate, a flag that is 0 in health, and behind 0 from a failure until its own release.
 */
static inline _Atomic uint64_t *rdzv_gate(const struct rdzv_comm *comm, int peer)
{
    return rdzv_flag(comm, peer, peer);
}
