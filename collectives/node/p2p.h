/* SPDX-License-Identifier: MIT */
/*
 * Tagged messages between two ranks.
 *
 * This is MPI's rendezvous protocol. A sender announces its message with an RTS. Once a buffer
 * matches, the receiver answers FIN if the message is too long, or if it has taken the data (from
 * the RTS itself, or from the sender's window). Otherwise it answers CTS, and the data follows in
 * packets. So both ends learn the outcome, and no unwanted data is ever queued. Between nodes the
 * same headers go through struct rdzv_host_net_ops, and the data in one go.
 */
#pragma once

#include <sys/queue.h>

#include "collectives/node/inbox.h"
#include "common/table.h"

/** A packet for another node. */
struct rdzv_p2p_header {
    uint64_t id, size;
    int32_t tag, kind;
};

/** An entry of a match queue. The oldest of a key stands in the hash table for all of them. */
struct rdzv_match {
    struct table_link link;
    struct rdzv_match *next;
    struct rdzv_match *newest; /* Only in the oldest. */
};

/** One message, at one of its ends. */
struct rdzv_message {
    union {
        TAILQ_ENTRY(rdzv_message) link;
        struct rdzv_match match;
    };
    struct rdzv_request *request;
    char *data;
    size_t size, capacity; /* Of the message, and of the buffer for it, once each is known. */
    size_t moved;
    uint64_t id;
    int tag;
    uint8_t next_packet; /* The kind that it is queued to send. */
};

struct rdzv_request {
    LIST_ENTRY(rdzv_request) link;
    struct rdzv_comm *comm;
    int rank, local_rank; /* Of the other end, whose local rank is -1 on another node. */
    bool sends;
    size_t count, unfinished;
    struct rdzv_message messages[];
};

/** The caller makes comm->inboxes next. */
enum rdzv_status rdzv_p2p_open(struct rdzv_comm *comm);

/** Releases the requests too. */
void rdzv_p2p_close(struct rdzv_comm *comm);

/** Take over a request, whose messages have their data, tag, and size or capacity. */
void rdzv_p2p_post(struct rdzv_request *request);

/** Release a request that has no unfinished message, or whose communicator has failed. */
void rdzv_p2p_retire(struct rdzv_request *request);

/** The bytes of data that travel inline with a header. */
size_t rdzv_p2p_inline_size(const struct rdzv_p2p_header *header);

/** For the network: a header has come from @p rank. A failure ends the communicator. */
void rdzv_p2p_on_header(struct rdzv_comm *comm, int rank, const struct rdzv_p2p_header *header,
                        const char *payload);

void rdzv_p2p_finish(struct rdzv_message *message);

/** Whether any message is unfinished. */
bool rdzv_p2p_pending(const struct rdzv_comm *comm);

/** The part of rdzv_progress() that stays on this node. */
enum rdzv_status rdzv_p2p_progress(struct rdzv_comm *comm, bool *moved);

/** Whether an unfinished request has a buffer in @p window. */
bool rdzv_p2p_uses(const struct rdzv_comm *comm, const struct rdzv_window *window);

/** Whether a packet for this rank has yet to be taken. */
bool rdzv_p2p_in_transit(const struct rdzv_comm *comm);
