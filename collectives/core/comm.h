/* SPDX-License-Identifier: MIT */
/*
 * A communicator. Ranks on one node meet at a board in shared memory, and copy from each other's
 * windows through a back end. Everything else goes to a network.
 *
 * A "rank" is a number in the communicator, and a "peer" is a number among the ranks of this node.
 */
#pragma once

#include <pthread.h>
#include <rdzv/coll.h>

#include "client/private.h"
#include "collectives/core/window_index.h"
#include "common/descriptor.h"

/** A range of a buffer. */
struct rdzv_part {
    size_t offset, size;
};

struct rdzv_peer {
    int rank;
    uint64_t process; /* Equal for ranks that are threads of one process. */
    struct rdzv_seat *seat;

    /* In this call: */
    const char *lent;                    /* The part that it lends this rank, or NULL. */
    struct rdzv_part lane_from, lane_to; /* If lanes are fitted. See staging.h. */
};

struct rdzv_comm {
    struct rdzv_client *client;
    struct rdzv_group *group; /* Private to the communicator. */
    struct rdzv_comm_options options;
    int rank, size;
    uint64_t process;

    struct rdzv_peer *peers; /* In rank order. */
    int me, peer_count;
    uint64_t yield_resume_us, yield_backoff_us; /* See try_to_yield() in wait.c. */

    /* The node's shared memory: the board, then any host windows. */
    struct rdzv_descriptor segment;
    struct rdzv_board *board;
    size_t board_size, note_size;
    _Atomic uint64_t *flags; /* On the board, if the memory is CUDA's. See rdzv_flag(). */
    uint64_t step;           /* How many meetings this rank has come to. */
    bool board_in_use;       /* By a GPU, for good, so that it has to stay mapped. */
    atomic_flag failing;
    atomic_bool announced; /* The daemon has told every node of the failure. */
    atomic_bool told;      /* The program knows of it. Kept only where work is queued. */

    const struct rdzv_backend *backend;
    const struct rdzv_network *network; /* NULL for host memory on one node. */
    const struct rdzv_carrier *carrier; /* The network's. NULL on one node, and on CUDA. */
    void *backend_state, *network_state;
    struct rdzv_messages *messages; /* Host memory only. */
    struct rdzv_window *inboxes;    /* Likewise. See inbox.h. */

    struct rdzv_window_index windows;
    struct rdzv_window *staging; /* See staging.h. */
    uint32_t last_window_id;
    bool lanes_swapped;
    bool crowded; /* The node has more ranks than processors, so spinning only delays them. */
    char no_memcpy[320]; /* Why the node cannot use that transport, or empty. */

    bool has_progress_thread; /* Only on host memory between nodes. */
    pthread_mutex_t lock;     /* Keeps that thread out while the rank's own is in a call. */

    struct rdzv_call_counter *counter;
    const char *activity; /* What this rank is doing, for messages. */
    uint64_t call_number; /* Of the last collective. */
    bool in_call;
    uint64_t deadline_ms; /* 0 until the activity first has to wait. */
    uint64_t waiting_since_ms, reported_after_ms;
    int64_t given_timeout_ms;
    enum rdzv_transport last_transport;

    struct rdzv_part *parts; /* Scratch: four for each rank. */
    const void **inputs;     /* Scratch: one for each peer. */
};

static inline bool rdzv_comm_spans_nodes(const struct rdzv_comm *comm)
{
    return comm->peer_count < comm->size;
}

static inline void rdzv_comm_lock(struct rdzv_comm *comm)
{
    if (comm->has_progress_thread)
        pthread_mutex_lock(&comm->lock);
}

static inline void rdzv_comm_unlock(struct rdzv_comm *comm)
{
    if (comm->has_progress_thread)
        pthread_mutex_unlock(&comm->lock);
}

/** The peer that is @p rank, or -1 for a rank on another node. */
int rdzv_comm_find_peer(const struct rdzv_comm *comm, int rank);

/** Refuse a NULL communicator, and one that was inherited through fork(). */
enum rdzv_status rdzv_comm_check_handle(const struct rdzv_comm *comm);

/** @param name What the caller calls @p rank, for the message. */
enum rdzv_status rdzv_comm_check_rank(const struct rdzv_comm *comm, const char *name, int rank);

/** Start something that is not a numbered collective, with a deadline of its own. */
void rdzv_comm_set_activity(struct rdzv_comm *comm, const char *activity, int64_t timeout_ms);

/** Count the current activity's time from @p since_ms, a time of rdzv_client_now(). */
void rdzv_comm_backdate(struct rdzv_comm *comm, uint64_t since_ms);

/** The deadline of the current activity, on the clock of rdzv_client_now(). */
uint64_t rdzv_comm_deadline(struct rdzv_comm *comm);

/** What is left until a deadline on that clock, as a timeout for librdzv. */
int64_t rdzv_timeout_until(struct rdzv_client *client, uint64_t deadline_ms);

/** The same, for the current activity. */
int64_t rdzv_comm_time_left(struct rdzv_comm *comm);

enum rdzv_status rdzv_check_timeout(int64_t timeout_ms);
