/* SPDX-License-Identifier: MIT */
/* Round-robin over the non-empty flows that have not used up their share of the round. */
#include "daemon/net/fair_queue.h"

#include "common/util.h"

static struct flow_list *list_of(struct fair_queue *queue, const struct flow *flow)
{
    return &queue->lists[MAX(flow->first_round, queue->round) % 2];
}

static void enqueue_flow(struct fair_queue *queue, struct flow *flow)
{
    struct flow_list *list = list_of(queue, flow);

    if (TAILQ_EMPTY(list))
        TAILQ_INIT(list);
    TAILQ_INSERT_TAIL(list, flow, in_list);
}

static void end_round_if_over(struct fair_queue *queue)
{
    if (TAILQ_EMPTY(&queue->lists[queue->round % 2]))
        queue->round++;
}

void fair_queue_add(struct fair_queue *queue, struct fair_queue_entry *entry, uint64_t hash)
{
    struct flow *flow = &queue->flows[hash % FAIR_QUEUE_FLOWS];

    if (fair_queue_contains(entry))
        return;
    if (TAILQ_EMPTY(&flow->entries)) {
        TAILQ_INIT(&flow->entries);
        enqueue_flow(queue, flow);
    }
    TAILQ_INSERT_TAIL(&flow->entries, entry, in_flow);
    entry->flow = flow;
}

void fair_queue_remove(struct fair_queue *queue, struct fair_queue_entry *entry)
{
    struct flow *flow = entry->flow;

    if (!flow)
        return;
    TAILQ_REMOVE(&flow->entries, entry, in_flow);
    entry->flow = NULL;
    if (TAILQ_EMPTY(&flow->entries)) {
        TAILQ_REMOVE(list_of(queue, flow), flow, in_list);
        end_round_if_over(queue);
    }
}

struct fair_queue_entry *fair_queue_take(struct fair_queue *queue)
{
    struct flow_list *list = &queue->lists[queue->round % 2];
    struct flow *flow = TAILQ_FIRST(list);

    if (!flow)
        return NULL;

    struct fair_queue_entry *entry = TAILQ_FIRST(&flow->entries);
    TAILQ_REMOVE(list, flow, in_list);
    TAILQ_INSERT_TAIL(list, flow, in_list);
    fair_queue_remove(queue, entry);
    queue->last_taken = flow;
    return entry;
}

void fair_queue_end_share(struct fair_queue *queue)
{
    struct flow *flow = queue->last_taken;
    bool is_active = !TAILQ_EMPTY(&flow->entries);

    if (is_active)
        TAILQ_REMOVE(list_of(queue, flow), flow, in_list);
    flow->first_round = queue->round + 1;
    if (is_active)
        enqueue_flow(queue, flow);
    end_round_if_over(queue);
}
