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

#include "collectives/fabric/state.h"

#define RDZV_RESET_ADVICE \
    "check the network and the firewalls between their nodes, and make a new communicator"

/**
 * Check the numbers of a control message from @p rank. A gap ends the communicator.
 * @param counted Whether the message has a sequence number of its own.
 */
enum rdzv_status rdzv_link_on_header(struct rdzv_comm *comm, int rank, struct rdzv_counts sent,
                                     struct rdzv_counts received, bool counted);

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

/** Age the link with @p rank by one tick, and return whether the caller is to ping that rank. */
bool rdzv_link_tick(struct rdzv_comm *comm, int rank, uint64_t keepalive_ticks);
