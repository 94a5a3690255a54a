/* SPDX-License-Identifier: MIT */
/*
 * A rank's inbox: a multi-producer, single-consumer ring of packets in shared memory. There is one
 * ring for each receiver, not for each pair, so a node's memory grows linearly with its ranks.
 */
#pragma once

#include "collectives/core/control_block.h"

enum {
    RDZV_INBOX_CELLS = 16,
    RDZV_PACKET_DATA_MAX = (16 << 10) - 64,
};

struct rdzv_packet {
    _Atomic uint64_t published; /* position + 1, once the packet is complete. */
    uint64_t position;          /* The packet's sequence number in this inbox. */
    uint64_t id;                /* The message's ID, which its sender chose. */
    uint64_t size;
    uint64_t offset; /* With window: where a zero-copy message's data lies. */
    uint32_t window;
    int32_t from; /* A local rank. */
    int32_t tag;
    uint8_t kind;
    alignas(64) char data[RDZV_PACKET_DATA_MAX];
};

/** A zeroed inbox is empty. */
struct rdzv_inbox {
    alignas(RDZV_ALIGN) _Atomic uint64_t claimed; /* How many packets senders have claimed. */
    alignas(RDZV_ALIGN) _Atomic uint64_t taken;   /* How many the receiver has consumed. */
    atomic_bool was_full; /* A sender has found the inbox full, and may be asleep. */
    alignas(RDZV_ALIGN) struct rdzv_packet cells[RDZV_INBOX_CELLS];
};

/** Claim a packet to fill in and then publish. Returns NULL if the inbox is full. */
struct rdzv_packet *rdzv_inbox_claim(struct rdzv_inbox *inbox);

void rdzv_inbox_publish(struct rdzv_packet *packet);

/** The oldest packet, or NULL if that is not published yet. It stays valid until it is popped. */
const struct rdzv_packet *rdzv_inbox_peek(const struct rdzv_inbox *inbox);

/** Remove the oldest packet, and return whether a sender has been waiting for room. */
bool rdzv_inbox_pop(struct rdzv_inbox *inbox);
