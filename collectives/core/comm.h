/* SPDX-License-Identifier: MIT */
/*
 * A communicator's state. The ranks of one node share a control block, and copy from each other's
 * windows through a back end. Traffic between nodes goes through a network.
 *
 * A "rank" is a number in the communicator, and a "local" is a local rank: a number among the ranks
 * of this node, which are each other's peers. A "step" is the number of a node barrier.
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

/** What this rank knows of one rank of its node, which may be itself. */
struct rdzv_local {
    int rank;
    uint64_t process; /* Equal for ranks that are threads of one process. */
    struct rdzv_rank_slot *slot;

    /* These hold for the current call. */
    const char *direct_source;                 /* Its zero-copy part for this rank, or NULL. */
    struct rdzv_part staging_from, staging_to; /* Fitted staging slots. See node/staging.h. */
};

struct rdzv_comm {
    struct rdzv_client *client;
    struct rdzv_group *group; /* Private to the communicator. */
    struct rdzv_comm_options options;
    int rank, size;
    uint64_t process;

    struct rdzv_local *locals; /* In rank order. */
    int local_rank, local_size;
    struct rdzv_rank_slot *slot;                /* This rank's slot in the control block. */
    uint64_t yield_resume_us, yield_backoff_us; /* See try_to_yield() in node/wait.c. */

    /* The node's shared memory: the control block, then any host windows. */
    struct rdzv_descriptor segment;
    struct rdzv_control_block *control;
    size_t control_size, desc_size;
    _Atomic uint64_t *flags; /* In the control block, on CUDA only. See rdzv_flag(). */
    uint64_t step;           /* How many node barriers this rank has entered. */
    bool control_in_use;     /* A GPU may still use the control block, so it stays mapped. */
    atomic_flag failing;     /* Set by the first thread of this rank that records a failure. */
    atomic_bool announced;   /* The daemon has told every node of the failure. */
    atomic_bool told;        /* The program has been told of the failure. CUDA only. */

    const struct rdzv_backend *backend;
    const struct rdzv_net_ops *network;       /* NULL for host memory on one node. */
    const struct rdzv_host_net_ops *host_net; /* NULL on one node, and on CUDA. */
    void *backend_state, *network_state;
    struct rdzv_p2p *p2p;        /* Tagged messages. Host memory only. */
    struct rdzv_window *inboxes; /* Host memory only. See node/inbox.h. */

    struct rdzv_window_index windows;
    struct rdzv_window *staging; /* See node/staging.h. */
    uint32_t last_window_id;
    bool slots_swapped;
    bool oversubscribed; /* The node has more ranks than processors: spinning only delays them. */
    char no_memcpy[320]; /* Why the node cannot use the memcpy transport, or empty. */

    bool has_progress_thread; /* Only on host memory between nodes. */
    pthread_mutex_t lock;     /* Excludes the progress thread while the rank is in a call. */

    struct rdzv_call_counter *counter;
    const char *operation; /* What this rank is doing, for error messages. */
    uint64_t call_number;  /* The number of the last collective entered. */
    bool in_call;
    const char *resignation; /* The reason, if rdzv_comm_close() was given one. */
    uint64_t deadline_ms;    /* 0 until the operation first has to wait. */
    uint64_t waiting_since_ms, reported_after_ms; /* For timeouts and early heartbeats. */
    int64_t given_timeout_ms;
    enum rdzv_transport last_transport;

    struct rdzv_part *parts; /* Scratch: four tables, each with an entry for every rank. */
    const void **inputs;     /* Scratch: a reduction's inputs, one for each rank. */
};

static inline bool rdzv_comm_spans_nodes(const struct rdzv_comm *comm)
{
    return comm->local_size < comm->size;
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

/** The local rank of @p rank, or -1 for a rank on another node. */
int rdzv_local_rank_of(const struct rdzv_comm *comm, int rank);

/** Refuse a NULL communicator, and one that was inherited through fork(). */
enum rdzv_status rdzv_comm_check_handle(const struct rdzv_comm *comm);

/** Check that @p rank is in range. The error message calls it @p name. */
enum rdzv_status rdzv_comm_check_rank(const struct rdzv_comm *comm, const char *name, int rank);

/** Name the current operation and set its timeout, which runs from the operation's first wait. */
void rdzv_comm_set_operation(struct rdzv_comm *comm, const char *operation, int64_t timeout_ms);

/** Count the current operation's time from @p since_ms, a time of rdzv_client_now(). */
void rdzv_comm_backdate(struct rdzv_comm *comm, uint64_t since_ms);

/** The deadline of the current operation, on the clock of rdzv_client_now(). */
uint64_t rdzv_comm_deadline(struct rdzv_comm *comm);

/** The time left until @p deadline_ms, as a timeout for librdzv: at least 1, or RDZV_FOREVER. */
int64_t rdzv_timeout_until(struct rdzv_client *client, uint64_t deadline_ms);

/** The time left until the current operation's deadline, in the same form. */
int64_t rdzv_comm_time_left(struct rdzv_comm *comm);

enum rdzv_status rdzv_check_timeout(int64_t timeout_ms);
