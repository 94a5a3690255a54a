/* SPDX-License-Identifier: MIT */
/*
 * Loss detection between this rank and each rank of another node. When TCP resets a connection,
 * a provider drops sends that it had completed, and connects again without a word. So every
 * control message carries sequence numbers and acknowledgements, and a rank pings while anything
 * is unacknowledged, like TCP's tail loss probe. Nothing is sent again: a loss is an error.
 *
 * Times are counted in ticks of the progress thread, so that messages need no clock, and so that a
 * process that was stopped finds nothing overdue.
 */
#pragma once

#include "collectives/core/comm.h"

enum {
    RDZV_TICK_MS = 100
};

/** What has gone in one direction. Both wrap around. */
struct rdzv_counts {
    uint32_t messages; /* Control messages, apart from pings and their answers. */
    uint32_t pieces;   /* Of data, once they are complete. */
};

struct rdzv_link {
    struct rdzv_counts sent, acknowledged, received;
    uint32_t pieces_announced; /* How many the other rank says that it has sent. */

    bool connected;   /* A send has completed. */
    bool waited_for;  /* Since the last ping. */
    bool pinging;     /* A ping or an answer has yet to leave. */
    int error;        /* libfabric's, once a message has failed. Nothing more is sent. */
    uint64_t gone_ms; /* When this rank learned that the other has freed the communicator, or 0. */
    unsigned idle;    /* Ticks since the last control message was sent. */

    /* Each is 0 while all is well, and otherwise 1 more than the ticks for which this has held. */
    unsigned stalled;    /* The provider takes no message, although it has none under way. */
    unsigned unanswered; /* Nothing has come since a ping. */
    unsigned overdue;    /* Pieces were announced that have not come. */
};

/**
 * Check the numbers of a control message from @p rank. A gap ends the communicator.
 * @param counted Whether the message has a sequence number of its own.
 */
enum rdzv_status rdzv_link_hear(struct rdzv_comm *comm, int rank, struct rdzv_counts sent,
                                struct rdzv_counts received, bool counted);

void rdzv_link_count_piece(struct rdzv_link *link, bool sent);

/** End the communicator, since a message from @p rank is missing. */
enum rdzv_status rdzv_link_report_loss(struct rdzv_comm *comm, int rank);

static inline bool rdzv_link_is_acknowledged(const struct rdzv_link *link)
{
    return link->acknowledged.messages == link->sent.messages &&
           link->acknowledged.pieces == link->sent.pieces;
}

void rdzv_link_mark_gone(struct rdzv_link *link);

/** For a wait that needs @p rank: have it pinged, and fail if nothing more can come from it. */
enum rdzv_status rdzv_link_check(struct rdzv_comm *comm, int rank);

/** Age the links, and send the pings that are due. */
void rdzv_links_tick(struct rdzv_comm *comm);
