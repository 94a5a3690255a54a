/* SPDX-License-Identifier: MIT */
/*
 * Fair queue: one FIFO (a flow) per job, served round-robin, so that thousands of one job's
 * connections cannot queue ahead of another job's. A round ends once every flow has had its share.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

/* Jobs are hashed to flows, so they need no registering. Two jobs may share a flow. */
enum {
    FAIR_QUEUE_FLOWS = 4096
};

/** All zeroes is an entry that is in no queue. */
struct fair_queue_entry {
    TAILQ_ENTRY(fair_queue_entry) in_flow;
    struct flow *flow;
    uint64_t queued_ms; /* For the caller to set. */
};

struct flow {
    TAILQ_HEAD(, fair_queue_entry) entries;
    TAILQ_ENTRY(flow) in_list;
    uint64_t first_round; /* The flow is not served before this round. */
};

/** All zeroes is an empty queue. Unused flows are never written, so they cost no memory. */
struct fair_queue {
    TAILQ_HEAD(flow_list, flow) lists[2]; /* Flows of this round and the next, by parity. */
    uint64_t round;
    struct flow *last_taken;
    struct flow flows[FAIR_QUEUE_FLOWS];
};

/** Queue @p entry in the flow of @p hash. If it is queued already, it stays where it is. */
void fair_queue_add(struct fair_queue *queue, struct fair_queue_entry *entry, uint64_t hash);

/** Harmless if @p entry is not queued. */
void fair_queue_remove(struct fair_queue *queue, struct fair_queue_entry *entry);

/** Remove and return the entry whose turn it is, or NULL. */
struct fair_queue_entry *fair_queue_take(struct fair_queue *queue);

/** Skip the flow last taken from, until every other flow is empty or has had its share too. */
void fair_queue_end_share(struct fair_queue *queue);

/** The oldest entry in the flow of @p hash, or NULL. */
static inline struct fair_queue_entry *fair_queue_first(const struct fair_queue *queue,
                                                        uint64_t hash)
{
    return TAILQ_FIRST(&queue->flows[hash % FAIR_QUEUE_FLOWS].entries);
}

static inline bool fair_queue_is_empty(const struct fair_queue *queue)
{
    return TAILQ_EMPTY(&queue->lists[queue->round % 2]);
}

static inline bool fair_queue_contains(const struct fair_queue_entry *entry)
{
    return entry->flow;
}
