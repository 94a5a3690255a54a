/*
 * The memcpy schedule: the one algorithm for every collective within a node, on any back end. It is
 * receiver-pull, so a rank never writes to another's buffers or GPU, even after a failure.
 *
 * A send buffer that lies in a window is read in place (zero-copy). Any other is staged: copied
 * through the staging slots in rounds, each of which starts with a node barrier. A closing barrier
 * tells the zero-copy senders that their buffers have been read.
 *
 * On CUDA, each barrier has a counterpart on the streams. A rank queues its signal, passes the
 * barrier on the host, and only then queues waits for its peers' signals. So no wait is submitted
 * before the write that ends it, and streams that share a hardware queue cannot deadlock.
 */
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

/** A summary of the call descriptors of all the node's ranks. */
struct rdzv_call_summary {
    size_t largest;  /* The largest part that goes from one peer to another. */
    size_t rounds;   /* The most staging rounds that any sender needs, or 0 if none stages. */
    size_t received; /* The bytes that this rank receives from its peers and itself. */
    bool zero_copy;  /* This rank's send buffer is read in place. */
    bool any_zero_copy;
    bool any_capturing;
};

/**
 * Run the call's first barrier, where the ranks compare their arguments, and fill in @p summary.
 * @param status The result of this rank's own argument checks.
 */
enum rdzv_status rdzv_schedule_propose(struct rdzv_comm *comm, const struct rdzv_coll *call,
                                       enum rdzv_status status, struct rdzv_call_summary *summary);

/** After rdzv_schedule_propose(), copy or reduce the call's parts that stay on this node. */
enum rdzv_status rdzv_schedule_run(struct rdzv_comm *comm, const struct rdzv_coll *call,
                                   const struct rdzv_call_summary *summary);
