/* SPDX-License-Identifier: MIT */
/*
 * Passes a descriptor from one rank to the others of its node, over an abstract Unix socket. Any
 * local user can connect to that, or take its name once it is closed, so each side proves itself
 * with a secret that has only travelled through the group.
 */
#pragma once

#include "collectives/core/stop_check.h"

struct rdzv_fd_credentials {
    uint64_t address;
    uint8_t receiver_secret[16];
    uint8_t sender_secret[16];
};

/** Make fresh credentials, and listen at their address. The caller closes @p listener. */
enum rdzv_status rdzv_fd_listen(struct rdzv_fd_credentials *credentials, int *listener);

/** Hand @p descriptor to @p receivers holders of the credentials, and to nobody else. */
enum rdzv_status rdzv_fd_send(const struct rdzv_fd_credentials *credentials, int listener,
                              int descriptor, int receivers, struct rdzv_stop_check stop);

/** Fails with RDZV_ERR_UNREACHABLE if the maker of the credentials is not at their address. */
enum rdzv_status rdzv_fd_receive(const struct rdzv_fd_credentials *credentials,
                                 struct rdzv_stop_check stop, int *descriptor);
