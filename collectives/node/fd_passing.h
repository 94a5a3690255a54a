/* SPDX-License-Identifier: MIT */
/*
 * Passes a descriptor from one rank to the others of its node, over an abstract Unix socket. Any
 * local user can connect to that, or take its name once it is closed, so each side proves itself
 * with a secret that has only travelled through the group.
 */
#pragma once

#include "collectives/core/stop_check.h"

struct rdzv_ticket {
    uint64_t address;
    uint8_t taker_secret[16];
    uint8_t giver_secret[16];
};

/** Make a fresh ticket, and listen at its address. The caller closes @p listener. */
enum rdzv_status rdzv_handover_open(struct rdzv_ticket *ticket, int *listener);

/** Hand @p descriptor to @p takers holders of the ticket, and to nobody else. */
enum rdzv_status rdzv_handover_give(const struct rdzv_ticket *ticket, int listener, int descriptor,
                                    int takers, struct rdzv_patience patience);

/** Fails with RDZV_ERR_UNREACHABLE if the ticket's maker is not at its address. */
enum rdzv_status rdzv_handover_take(const struct rdzv_ticket *ticket, struct rdzv_patience patience,
                                    int *descriptor);
