/* SPDX-License-Identifier: MIT */
/*
 * The memcpy schedule, for every operation and every kind of memory. Receivers pull: a rank never
 * writes to another's buffers, nor to another GPU, even after a failure.
 *
 * A sender either lends its buffer, which lies in a window, or stages it, in rounds, through the
 * lanes of the staging windows. Each round starts with a meeting. A last meeting tells the
 * lenders that their buffers have been read.
 *
 * Where work is queued, each meeting has a twin on the streams. A rank queues its signal, meets the
 * others on the host, and only then queues waits for theirs. So no wait is ever submitted before
 * the write that ends it, and streams that share a hardware queue cannot deadlock.
 */
#pragma once

#include "collectives/core/call.h"

/** What the node's ranks have proposed, taken together. */
struct rdzv_survey {
    size_t largest;  /* The largest part that goes from one peer to another. */
    size_t rounds;   /* The most that any sender needs for staging. 0 if none stages anything. */
    size_t received; /* By this rank, from all its peers and itself. */
    bool lends;      /* This rank does not stage. */
    bool any_lent;
    bool any_capturing;
};

/**
 * Hold the call's first meeting, where the ranks compare their arguments.
 * @param status What this rank thinks of its own.
 */
enum rdzv_status rdzv_schedule_propose(struct rdzv_comm *comm, const struct rdzv_call *call,
                                       enum rdzv_status status, struct rdzv_survey *survey);

/** Move, or reduce, the parts of an agreed call that stay on this node. */
enum rdzv_status rdzv_schedule_run(struct rdzv_comm *comm, const struct rdzv_call *call,
                                   const struct rdzv_survey *survey);
