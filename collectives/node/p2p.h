/* SPDX-License-Identifier: MIT */
/*
 * Tagged messages between two ranks.
 *
 * A sender offers its message. Once a buffer matches, the receiver answers that it is too long, or
 * that it has taken it (from the offer itself, or from the sender's window), or asks for the data,
 * which follows in packets. So both ends learn the outcome, and no unwanted data is ever queued.
 * Between nodes the same talk goes by the network's carrier, as notices, and the data in one go.
 */
#pragma once

#include <sys/queue.h>

#include "collectives/node/inbox.h"
#include "collectives/node/match_table.h"

/** A packet for another node. */
struct rdzv_notice {
    uint64_t id, size;
    int32_t tag, kind;
};

/** One message, at one of its ends. */
struct rdzv_transfer {
    union {
        TAILQ_ENTRY(rdzv_transfer) link;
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
    int rank, peer; /* Of the other end, whose peer is -1 on another node. */
    bool sends;
    size_t count, unfinished;
    struct rdzv_transfer transfers[];
};

/** The caller makes comm->inboxes next. */
enum rdzv_status rdzv_messages_open(struct rdzv_comm *comm);

/** Releases the requests too. */
void rdzv_messages_close(struct rdzv_comm *comm);

/** Take over a request, whose transfers have their data, tag, and size or capacity. */
void rdzv_messages_post(struct rdzv_request *request);

/** Release a request that has no unfinished transfer, or whose communicator has failed. */
void rdzv_messages_retire(struct rdzv_request *request);

/** The bytes of data that travel with a notice. */
size_t rdzv_notice_enclosure_size(const struct rdzv_notice *notice);

/** For the carrier: a notice has come from @p rank. A failure ends the communicator. */
void rdzv_messages_hear(struct rdzv_comm *comm, int rank, const struct rdzv_notice *notice,
                        const char *enclosure);

void rdzv_messages_finish(struct rdzv_transfer *transfer);

/** Whether any transfer is unfinished. */
bool rdzv_messages_pending(const struct rdzv_comm *comm);

/** The part of rdzv_progress() that stays on this node. */
enum rdzv_status rdzv_messages_progress(struct rdzv_comm *comm, bool *moved);

/** Whether an unfinished request has a buffer in @p window. */
bool rdzv_messages_use(const struct rdzv_comm *comm, const struct rdzv_window *window);

/** Whether a packet for this rank has yet to be taken. */
bool rdzv_messages_in_transit(const struct rdzv_comm *comm);
