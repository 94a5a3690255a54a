/* SPDX-License-Identifier: MIT */
/*
 * The shared memory where the ranks of a node meet. At each meeting every rank posts a note, and
 * waits until all have. A rank has two notes and uses them in turn: it cannot come to meeting k+2
 * before all have come to k+1, so until a rank moves on it may read what was posted at k.
 */
#pragma once

#include <pthread.h>
#include <stdalign.h>

#include "collectives/call.h"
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
    uint64_t size;    /* Of the largest part that goes to another peer, or of a new window. */
    uint64_t offset;  /* Of the send buffer in its window. */
    uint64_t balance; /* A digest of its listed sizes, for comparing them between nodes. */
    uint32_t window;  /* 0 if the send buffer is staged. */
    uint8_t status;   /* Unless it is RDZV_OK, the body is a message. */
    bool capturing;
    alignas(64) char body[];
};

/** The body of a note for listed parts has one of these for each peer. */
struct rdzv_listing {
    struct rdzv_part sent;
    size_t received;
};

/** One rank's place. Its two notes follow it. */
struct rdzv_seat {
    alignas(RDZV_LINE) _Atomic uint64_t flag; /* The last step that its stream has reached. */
    alignas(RDZV_LINE) atomic_bool asleep;
    atomic_bool gone;     /* It is freeing the communicator, and will post nothing more. */
    pthread_mutex_t hold; /* Robust, and held for as long as it maps its peers' GPU memory. */
    atomic_bool stuck;    /* Its GPU has failed, so it cannot unmap that memory after all. */
    enum rdzv_status failure;
    char message[RDZV_ERRMSG_MAX];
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

/** Work out comm->board_size and comm->note_size. */
void rdzv_board_measure(struct rdzv_comm *comm);

enum rdzv_status rdzv_board_map(struct rdzv_comm *comm);
void rdzv_board_unmap(struct rdzv_comm *comm);

/** Post the next note, and wait for everybody's. A failure has ended the communicator. */
enum rdzv_status rdzv_meet(struct rdzv_comm *comm);

/** Tell the peers that this rank will come to no more meetings. */
void rdzv_board_depart(struct rdzv_comm *comm);
