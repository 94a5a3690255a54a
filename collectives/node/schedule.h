/* SPDX-License-Identifier: MIT */
/*
 * The memcpy schedule, for every operation and every kind of memory. Receivers pull: a rank never
 * writes to another's buffers, nor to another GPU, even after a failure.
 *
 * A sender's buffer is either read in place (zero-copy), if it lies in a window, or staged, in
 * rounds, through the slots of the staging windows. Each round starts with a barrier. A last
 * barrier tells the zero-copy senders that their buffers have been read.
 *
 * Where work is queued, each barrier has a counterpart on the streams. A rank queues its signal,
 * passes the barrier on the host, and only then queues waits for theirs. So no wait is ever
 * submitted before the write that ends it, and streams that share a hardware queue cannot deadlock.
 */
#pragma once

#include "collectives/core/call.h"

/** What the node's ranks have proposed, taken together. */
struct rdzv_call_summary {
    size_t largest;  /* The largest part that goes from one peer to another. */
    size_t rounds;   /* The most that any sender needs for staging. 0 if none stages anything. */
    size_t received; /* By this rank, from all its peers and itself. */
    bool zero_copy;  /* This rank does not stage. */
    bool any_zero_copy;
    bool any_capturing;
};

/**
 * Run the call's first barrier, where the ranks compare their arguments.
 * @param status What this rank thinks of its own.
 */
enum rdzv_status rdzv_schedule_propose(struct rdzv_comm *comm, const struct rdzv_coll *call,
                                       enum rdzv_status status, struct rdzv_call_summary *summary);

/** Move, or reduce, the parts of an agreed call that stay on this node. */
enum rdzv_status rdzv_schedule_run(struct rdzv_comm *comm, const struct rdzv_coll *call,
                                   const struct rdzv_call_summary *summary);
