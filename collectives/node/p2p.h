/* SPDX-License-Identifier: MIT */
/*
 * Tagged point-to-point messages, with MPI's eager and rendezvous protocols.
 *
 * A sender announces its message with an RTS (ready to send), which carries a small message inline.
 * Once a buffer matches, the receiver answers FIN if the message is too long, or if it has already
 * copied the data from the RTS or from the sender's window. Otherwise it answers CTS (clear to
 * send), and DATA packets follow. Unlike in MPI, even an eager send waits for its FIN, so both ends
 * learn the outcome. Between nodes, headers and data go through struct rdzv_host_net_ops instead.
 */
#pragma once

#include <sys/queue.h>

#include "collectives/node/inbox.h"
#include "common/table.h"

/** An RTS, CTS or FIN, as it travels between nodes. */
struct rdzv_p2p_header {
    uint64_t id, size;
    int32_t tag, kind;
};

/** An entry of a match queue. Only the oldest entry of each key is linked into the hash table. */
struct rdzv_match {
    struct table_link link;
    struct rdzv_match *next;
    struct rdzv_match *newest; /* The queue's tail. Valid only in the oldest entry. */
};

/** One message, as its sender or its receiver tracks it. */
struct rdzv_message {
    union {
        TAILQ_ENTRY(rdzv_message) link;
        struct rdzv_match match;
    };
    struct rdzv_request *request;
    char *data;
    size_t size, capacity; /* The message's size and the receive buffer's, once each is known. */
    size_t moved;
    uint64_t id;
    int tag;
    uint8_t next_packet; /* The kind of packet that the message is queued to send. */
};

struct rdzv_request {
    LIST_ENTRY(rdzv_request) link;
    struct rdzv_comm *comm;
    int rank, local_rank; /* The other end. Its local rank is -1 on another node. */
    bool sends;
    uint64_t awaited_since_ms; /* When the first wait for it began, or 0. */
    size_t count, unfinished;
    struct rdzv_message messages[];
};

/** Set up the match queues. The caller then makes the window comm->inboxes. */
enum rdzv_status rdzv_p2p_open(struct rdzv_comm *comm);

/** Free the match queues, and all requests that remain. */
void rdzv_p2p_close(struct rdzv_comm *comm);

/** Start a request and take ownership. Its messages need data, a tag, and a size or capacity. */
void rdzv_p2p_post(struct rdzv_request *request);

/** Release a request that has no unfinished message, or whose communicator has failed. */
void rdzv_p2p_retire(struct rdzv_request *request);

/** The bytes of data that travel inline with a header. */
size_t rdzv_p2p_inline_size(const struct rdzv_p2p_header *header);

/** The network calls this with each header from @p rank. An error ends the communicator. */
void rdzv_p2p_on_header(struct rdzv_comm *comm, int rank, const struct rdzv_p2p_header *header,
                        const char *payload);

void rdzv_p2p_finish(struct rdzv_message *message);

/** Whether any message is unfinished. */
bool rdzv_p2p_pending(const struct rdzv_comm *comm);

/** The part of rdzv_progress() that serves the inboxes of this node. */
enum rdzv_status rdzv_p2p_progress(struct rdzv_comm *comm, bool *moved);

/** Whether an unfinished request has a buffer in @p window. */
bool rdzv_p2p_uses(const struct rdzv_comm *comm, const struct rdzv_window *window);

/** Whether this rank's inbox holds a packet, even one that is still being written. */
bool rdzv_p2p_in_transit(const struct rdzv_comm *comm);
