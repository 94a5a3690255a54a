/* SPDX-License-Identifier: MIT */
/* The interfaces that the algorithms run on: a back end for each kind of memory, and networks. */
#pragma once

#include "collectives/core/call.h"

struct rdzv_p2p_header;
struct rdzv_message;

/** A back end: memory that the ranks of a node can share. Optional members may be NULL. */
struct rdzv_backend {
    size_t default_staging_size;
    size_t oversubscribed_staging_size; /* Optional: the default on an oversubscribed node. */
    bool swaps_slots; /* Only if a dead peer's memory stays mapped. See node/staging.h. */

    /* Eager limit: a send up to this size is staged even from a window, which saves a barrier. */
    size_t eager_size;

    /** Set up this rank, once the control block is mapped. close() follows even a failure. */
    enum rdzv_status (*open)(struct rdzv_comm *comm);

    /**
     * Finish queued work, and release the windows, the network and the back end's own state.
     * @param in_use Set if a GPU may still touch the communicator, which then has to be leaked.
     */
    enum rdzv_status (*close)(struct rdzv_comm *comm, bool *in_use);

    /** Optional: bracket every use of the members below. CUDA makes its context current here. */
    enum rdzv_status (*bind)(struct rdzv_comm *comm);
    void (*unbind)(struct rdzv_comm *comm);

    /** Check a call's stream, and report whether it is being captured in a CUDA graph. */
    enum rdzv_status (*check_stream)(struct rdzv_comm *comm, struct CUstream_st *stream,
                                     bool *capturing);
    enum rdzv_status (*check_buffer)(struct rdzv_comm *comm, const char *name, const void *buffer,
                                     size_t size);

    /** Optional: check that the memory of a registered window has not been freed or replaced. */
    enum rdzv_status (*check_window)(const struct rdzv_comm *comm, const char *name,
                                     const struct rdzv_window *window);

    /** Optional: prepare for the memcpy schedule. After a failure, calls use the network. */
    enum rdzv_status (*enable_copies)(struct rdzv_comm *comm);

    /** Allocate or adopt this rank's part of a window, and fill in a handle for peers to map. */
    enum rdzv_status (*share)(struct rdzv_comm *comm, struct rdzv_window *window,
                              struct rdzv_handle *handle);
    enum rdzv_status (*map)(struct rdzv_comm *comm, struct rdzv_window *window, int local,
                            const struct rdzv_handle *handle);

    /** Stop sharing a window that is being freed. A node barrier follows. */
    enum rdzv_status (*unmap)(struct rdzv_comm *comm, struct rdzv_window *window);

    /**
     * Free this rank's part of a window, or leave it to its references. If that fails, the
     * communicator fails.
     */
    void (*release)(struct rdzv_comm *comm, struct rdzv_window *window);

    /* copy() and reduce() report an error by failing the communicator, which barriers check. */
    void (*copy)(struct rdzv_comm *comm, void *to, const void *from, size_t size);

    /** Optional: copy into a buffer that is too large to stay in the cache. */
    void (*copy_uncached)(void *to, const void *from, size_t size);

    /** Optional: combine the inputs, in order. Without it, reductions go to the network. */
    void (*reduce)(struct rdzv_comm *comm, const struct rdzv_signature *signature, void *to,
                   const void *const *inputs, int input_count, size_t size);

    /* NULL if copies and reductions are synchronous, as they are on the host. */
    const struct rdzv_stream_ops *streams;
};

/** Stream ordering, for a back end whose work is asynchronous. */
struct rdzv_stream_ops {
    /** Bracket a call's work, which runs on its stream after that of all earlier calls. */
    void (*begin)(struct rdzv_comm *comm, const struct rdzv_coll *call);
    void (*end)(struct rdzv_comm *comm, const struct rdzv_coll *call);

    /** signal() queues a write of @p step to the peers' flags; await(), a wait for one peer's. */
    void (*signal)(struct rdzv_comm *comm, uint64_t step);
    void (*await)(struct rdzv_comm *comm, int local, uint64_t step);

    /** Wait for the communicator's calls, and for @p stream unless that is NULL. */
    enum rdzv_status (*drain)(struct rdzv_comm *comm, struct CUstream_st *const *stream);

    /** As rdzv_comm_advance_mark(). */
    bool (*advance_mark)(struct rdzv_comm *comm, struct CUstream_st *stream);

    /** The last drain, before close(). Returns only a failure that the program has not seen. */
    enum rdzv_status (*finish)(struct rdzv_comm *comm);

    /** As rdzv_comm_on_failure(). */
    void (*on_failure)(struct rdzv_comm *comm, rdzv_comm_failure_fn *callback, void *context);
};

/** A network, which reaches every rank on every node: libfabric or NCCL. */
struct rdzv_net_ops {
    enum rdzv_transport transport;

    /**
     * Collective, and quick after the first time. A failure either ends the communicator or is
     * returned on all ranks.
     */
    enum rdzv_status (*connect)(struct rdzv_comm *comm);

    /** Run a whole call, or only its parts that go to and from other nodes. */
    enum rdzv_status (*run)(struct rdzv_comm *comm, const struct rdzv_coll *call, bool remote_only);
};

/**
 * The further operations of a network for host memory, which the rank's own thread polls. Such a
 * network runs whole calls, and itself uses the memcpy schedule for the parts within the node.
 */
struct rdzv_host_net_ops {
    /** As rdzv_agree_everywhere(). */
    enum rdzv_status (*agree)(struct rdzv_comm *comm, const struct rdzv_signature *signature,
                              const struct rdzv_coll *call, enum rdzv_status status);

    /**
     * Send a header, for rdzv_p2p_on_header() on @p rank. Headers arrive in order. The header and
     * the payload are copied.
     * @param ends NULL, or a message to mark as finished once the header has been sent.
     */
    void (*send_header)(struct rdzv_comm *comm, int rank, const struct rdzv_p2p_header *header,
                        const void *payload, struct rdzv_message *ends);

    /** Start to send or receive a matched message's data, and mark it as finished afterwards. */
    void (*move_data)(struct rdzv_comm *comm, struct rdzv_message *message);

    /** Fail if nothing more can arrive from @p rank. */
    enum rdzv_status (*check)(struct rdzv_comm *comm, int rank);

    /** As rdzv_progress(). */
    enum rdzv_status (*progress)(struct rdzv_comm *comm, bool *moved);

    /** If traffic is pending, sleep briefly or until it can progress, and return true. */
    bool (*wait)(struct rdzv_comm *comm);

    /** After the communicator has failed, stop all use of the caller's buffers. */
    void (*halt)(struct rdzv_comm *comm);

    /** Fails only if a rank has not acknowledged its last messages by the deadline. */
    enum rdzv_status (*close)(struct rdzv_comm *comm);
};

/* The implementations, among which create.c chooses. A build may lack all but the first. */
extern const struct rdzv_backend rdzv_host_backend, rdzv_cuda_backend;
extern const struct rdzv_net_ops rdzv_fabric_network, rdzv_nccl_network;
extern const struct rdzv_host_net_ops rdzv_fabric_host_net;
