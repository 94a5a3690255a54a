/* SPDX-License-Identifier: MIT */
/*
 * A communicator. Ranks on one node meet at a board in shared memory, and copy from each other's
 * windows through a back end. Everything else goes to a network.
 *
 * A "rank" is a number in the communicator, and a "peer" is a number among the ranks of this node.
 */
#pragma once

#include <rdzv/coll.h>

#include "client/private.h"

struct rdzv_backend;
struct rdzv_board;
struct rdzv_messages;
struct rdzv_network;
struct rdzv_part;
struct rdzv_seat;
struct rdzv_window;

struct rdzv_peer {
    int rank;
    uint64_t process; /* Equal for ranks that are threads of one process. */
    struct rdzv_seat *seat;
    const char *lent; /* In this call: the part that it lends this rank, or NULL. */
};

struct rdzv_comm {
    struct rdzv_client *client;
    struct rdzv_group *group; /* Private to the communicator. */
    struct rdzv_comm_options options;
    int rank, size;
    uint64_t process;

    struct rdzv_peer *peers; /* In rank order. */
    int me, peer_count;
    bool crowded; /* The node has more ranks than processors, so spinning only delays them. */

    int segment; /* The node's shared memory: the board, then any host windows. */
    struct rdzv_board *board;
    size_t board_size, note_size;
    uint64_t step; /* How many meetings this rank has come to. */
    atomic_flag failing;

    const struct rdzv_backend *backend;
    const struct rdzv_network *network; /* NULL for host memory on one node. */
    void *backend_state, *network_state;
    struct rdzv_messages *messages; /* Host memory only. */

    struct rdzv_window *windows; /* Newest first. */
    struct rdzv_window *staging; /* See staging.h. */
    bool lanes_swapped;
    uint32_t last_window_id;
    char no_memcpy[320]; /* Why the node cannot use that transport, or empty. */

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

/** The peer that is @p rank, or -1 for a rank on another node. */
int rdzv_comm_find_peer(const struct rdzv_comm *comm, int rank);

/** Refuse a NULL communicator, and one that was inherited through fork(). */
enum rdzv_status rdzv_comm_check_handle(const struct rdzv_comm *comm);

/** @param name What the caller calls @p rank, for the message. */
enum rdzv_status rdzv_comm_check_rank(const struct rdzv_comm *comm, const char *name, int rank);

/** Start a collective. Unless it fails, rdzv_comm_leave() must follow. */
enum rdzv_status rdzv_comm_enter(struct rdzv_comm *comm, const char *name);

/** End a collective, and name it in the detail if it failed. Returns @p status. */
enum rdzv_status rdzv_comm_leave(struct rdzv_comm *comm, enum rdzv_status status);

/** Start something that is not a numbered collective, with a deadline of its own. */
void rdzv_comm_set_activity(struct rdzv_comm *comm, const char *activity, int64_t timeout_ms);

/** The deadline of the current activity. */
uint64_t rdzv_comm_deadline(struct rdzv_comm *comm);

/** What is left until a deadline, as a timeout for librdzv. */
int64_t rdzv_timeout_until(uint64_t deadline_ms);

enum rdzv_status rdzv_check_timeout(int64_t timeout_ms);
