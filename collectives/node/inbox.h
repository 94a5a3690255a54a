/* SPDX-License-Identifier: MIT */
/*
 * A rank's queue of packets, in shared memory: any peer adds, and only the rank takes. One queue
 * for each receiver, not for each pair, keeps a node's memory linear in its ranks.
 */
#pragma once

#include "collectives/core/control_block.h"

enum {
    RDZV_INBOX_CELLS = 16,
    RDZV_PACKET_DATA_MAX = (16 << 10) - 64,
};

struct rdzv_packet {
    _Atomic uint64_t sealed; /* 1 + its place in the queue, once it is complete. */
    uint64_t position;       /* Its place in the queue. */
    uint64_t id;             /* Of the message, as its sender numbers them. */
    uint64_t size;
    uint64_t offset;
    uint32_t window;
    int32_t from; /* A local rank. */
    int32_t tag;
    uint8_t kind;
    alignas(64) char data[RDZV_PACKET_DATA_MAX];
};

/** All zeroes is an empty one. */
struct rdzv_inbox {
    alignas(RDZV_ALIGN) _Atomic uint64_t claimed;
    alignas(RDZV_ALIGN) _Atomic uint64_t taken;
    atomic_bool was_full; /* A sender has found it full, and may be asleep. */
    alignas(RDZV_ALIGN) struct rdzv_packet cells[RDZV_INBOX_CELLS];
};

/** A packet to fill in and then seal, or NULL if the inbox is full. */
struct rdzv_packet *rdzv_inbox_claim(struct rdzv_inbox *inbox);

void rdzv_inbox_seal(struct rdzv_packet *packet);

/** The oldest packet, or NULL. It stays until it is dropped. */
const struct rdzv_packet *rdzv_inbox_peek(const struct rdzv_inbox *inbox);

/** @return Whether a sender has been waiting for room. */
bool rdzv_inbox_drop(struct rdzv_inbox *inbox);
