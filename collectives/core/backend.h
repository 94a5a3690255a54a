/* SPDX-License-Identifier: MIT */
/* What the schedules need from a kind of memory, and from a network. */
#pragma once

#include "collectives/core/call.h"

struct rdzv_p2p_header;
struct rdzv_message;

/** A kind of memory that the ranks of a node can share. Members marked optional may be NULL. */
struct rdzv_backend {
    size_t default_staging_size;
    size_t oversubscribed_staging_size; /* Optional: the default where ranks share processors. */
    bool swaps_slots; /* Only if a peer's memory stays mapped, whatever becomes of the peer. */

    /* A send buffer up to this size is staged even from a window, which saves a barrier. */
    size_t eager_size;

    /** Set up this rank, once the control block is there. close() follows even if it fails. */
    enum rdzv_status (*open)(struct rdzv_comm *comm);

    /**
     * Finish queued work, and release the windows, the network and the back end's own state.
     * @param in_use Set if a GPU may still touch the communicator, which then has to be leaked.
     */
    enum rdzv_status (*close)(struct rdzv_comm *comm, bool *in_use);

    /** Optional: bracket every use of the members below. */
    enum rdzv_status (*bind)(struct rdzv_comm *comm);
    void (*unbind)(struct rdzv_comm *comm);

    /** Check a call's stream, and see whether it is being captured. */
    enum rdzv_status (*check_stream)(struct rdzv_comm *comm, struct CUstream_st *stream,
                                     bool *capturing);
    enum rdzv_status (*check_buffer)(struct rdzv_comm *comm, const char *name, const void *buffer,
                                     size_t size);

    /** Optional: check that a registered window, which holds the buffer, still has its memory. */
    enum rdzv_status (*check_window)(const struct rdzv_comm *comm, const char *name,
                                     const struct rdzv_window *window);

    /** Optional: get ready for the memcpy schedule. If that fails, the network takes over. */
    enum rdzv_status (*enable_copies)(struct rdzv_comm *comm);

    /** Allocate or adopt this rank's part of a window, and describe it to the peers. */
    enum rdzv_status (*share)(struct rdzv_comm *comm, struct rdzv_window *window,
                              struct rdzv_handle *handle);
    enum rdzv_status (*map)(struct rdzv_comm *comm, struct rdzv_window *window, int local,
                            const struct rdzv_handle *handle);
    enum rdzv_status (*unmap)(struct rdzv_comm *comm, struct rdzv_window *window); /* Optional. */

    /** If the memory cannot be given back, this ends the communicator. */
    void (*release)(struct rdzv_comm *comm, struct rdzv_window *window);

    /* Work has no status: a failure ends the communicator, which the next barrier shows. */
    void (*copy)(struct rdzv_comm *comm, void *to, const void *from, size_t size);

    /** Optional: the same, into a buffer that is too large to stay in the cache. */
    void (*copy_uncached)(void *to, const void *from, size_t size);

    /** Optional: combine the inputs, in order. Without it, reductions go to the network. */
    void (*reduce)(struct rdzv_comm *comm, const struct rdzv_signature *signature, void *to,
                   const void *const *inputs, int input_count, size_t size);

    /* NULL if work is done by the time it returns. */
    const struct rdzv_stream_ops *streams;
};

/** The order of work that runs later than its call. */
struct rdzv_stream_ops {
    /** Bracket a call's work, which runs on its stream after that of all earlier calls. */
    void (*begin)(struct rdzv_comm *comm, const struct rdzv_coll *call);
    void (*end)(struct rdzv_comm *comm, const struct rdzv_coll *call);

    /** Announce that the work so far is done; hold back later work until a peer's is. */
    void (*signal)(struct rdzv_comm *comm, uint64_t step);
    void (*await)(struct rdzv_comm *comm, int local, uint64_t step);

    /** Wait for the communicator's calls, and for @p stream unless that is NULL. */
    enum rdzv_status (*drain)(struct rdzv_comm *comm, struct CUstream_st *const *stream);

    /** The last drain, before close(). Returns only a failure that the rank has not been told. */
    enum rdzv_status (*finish)(struct rdzv_comm *comm);

    /** As rdzv_comm_on_failure(). */
    void (*on_failure)(struct rdzv_comm *comm, rdzv_comm_failure_fn *callback, void *context);
};

/** An engine that reaches every rank, on whichever node. */
struct rdzv_net_ops {
    enum rdzv_transport transport;

    /**
     * Collective, and quick after the first time. If it fails and the communicator lives on, it
     * has failed on all ranks.
     */
    enum rdzv_status (*connect)(struct rdzv_comm *comm);

    /** Run a whole call, or only its parts that go to and from other nodes. */
    enum rdzv_status (*run)(struct rdzv_comm *comm, const struct rdzv_coll *call, bool remote_only);
};

/**
 * A network for host memory, which the rank's own thread drives. It runs calls whole, and uses the
 * memcpy schedule for their parts on this node.
 */
struct rdzv_host_net_ops {
    /** As rdzv_agree_everywhere(). */
    enum rdzv_status (*agree)(struct rdzv_comm *comm, const struct rdzv_signature *signature,
                              const struct rdzv_coll *call, enum rdzv_status status);

    /**
     * Have rdzv_p2p_on_header() called on @p rank, in order. Header and payload are copied.
     * @param ends NULL, or the message to finish once the header has left.
     */
    void (*send_header)(struct rdzv_comm *comm, int rank, const struct rdzv_p2p_header *header,
                        const void *payload, struct rdzv_message *ends);

    /** Send or receive the data of a matched message, and then finish it. */
    void (*move_data)(struct rdzv_comm *comm, struct rdzv_message *message);

    /** Fail if nothing more can come from @p rank. */
    enum rdzv_status (*check)(struct rdzv_comm *comm, int rank);

    /** As rdzv_progress(). */
    enum rdzv_status (*progress)(struct rdzv_comm *comm, bool *moved);

    /** If anything is under way, sleep briefly or until it can move, and return true. */
    bool (*wait)(struct rdzv_comm *comm);

    /** Once the communicator has failed: let go of the caller's buffers. */
    void (*halt)(struct rdzv_comm *comm);

    /** Fails only if a rank has not acknowledged its last messages by the deadline. */
    enum rdzv_status (*close)(struct rdzv_comm *comm);
};

/* The implementations, among which create.c chooses. A build may lack all but the first. */
extern const struct rdzv_backend rdzv_host_backend, rdzv_cuda_backend;
extern const struct rdzv_net_ops rdzv_fabric_network, rdzv_nccl_network;
extern const struct rdzv_host_net_ops rdzv_fabric_host_net;
