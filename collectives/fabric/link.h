/* SPDX-License-Identifier: MIT */
/*
 * Loss detection on the link between this rank and each rank of another node. When TCP resets a
 * connection, a provider drops sends that it had reported complete, and silently reconnects. So
 * every control message carries sequence numbers and acknowledgements, and a rank pings while
 * anything is unacknowledged, like TCP's tail loss probe. Nothing is resent: a loss is an error.
 *
 * Timers count ticks of the progress thread, so that sending reads no clock, and so that a process
 * which was stopped finds nothing overdue when it resumes.
 */
#pragma once

#include "collectives/fabric/state.h"

#define RDZV_RESET_ADVICE \
    "check the network and the firewalls between their nodes, and make a new communicator"

/**
 * Check the sequence numbers of a control message from @p rank. A gap ends the communicator.
 * @param counted Whether the message consumes a sequence number.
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

/** Record that the remote rank has freed the communicator. */
void rdzv_link_mark_gone(struct rdzv_link *link);

/** For a wait that needs @p rank: have that rank pinged, and fail if it has left. */
enum rdzv_status rdzv_link_check(struct rdzv_comm *comm, int rank);

/** Advance the timers of the link with @p rank, and return whether a ping is due. */
bool rdzv_link_tick(struct rdzv_comm *comm, int rank, uint64_t keepalive_ticks);
