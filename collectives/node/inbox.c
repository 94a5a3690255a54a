/* SPDX-License-Identifier: MIT */
/* Implements the inbox without a lock, so that a dying rank cannot leave one held. */
#include "collectives/node/inbox.h"

static bool is_full(const struct rdzv_inbox *inbox, uint64_t position)
{
    /* A stale position may pass this test, but its compare-and-swap then fails and reloads it. */
    return position >= atomic_load(&inbox->taken) + RDZV_INBOX_CELLS;
}

struct rdzv_packet *rdzv_inbox_claim(struct rdzv_inbox *inbox)
{
    uint64_t position = atomic_load(&inbox->claimed);

    do {
        if (is_full(inbox, position)) {
            /* Check again: the receiver may have made room just before the flag was set. */
            atomic_store(&inbox->was_full, true);
            if (is_full(inbox, position))
                return NULL;
        }
    } while (!atomic_compare_exchange_weak(&inbox->claimed, &position, position + 1));

    struct rdzv_packet *packet = &inbox->cells[position % RDZV_INBOX_CELLS];
    packet->position = position;
    return packet;
}

void rdzv_inbox_publish(struct rdzv_packet *packet)
{
    atomic_store(&packet->published, packet->position + 1);
}

const struct rdzv_packet *rdzv_inbox_peek(const struct rdzv_inbox *inbox)
{
    uint64_t next = atomic_load_explicit(&inbox->taken, memory_order_relaxed);
    const struct rdzv_packet *packet = &inbox->cells[next % RDZV_INBOX_CELLS];

    return atomic_load(&packet->published) == next + 1 ? packet : NULL;
}

bool rdzv_inbox_pop(struct rdzv_inbox *inbox)
{
    atomic_fetch_add(&inbox->taken, 1);
    return atomic_load(&inbox->was_full) && atomic_exchange(&inbox->was_full, false);
}
