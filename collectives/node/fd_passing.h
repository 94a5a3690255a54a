/* SPDX-License-Identifier: MIT */
/*
 * Passes a file descriptor from one rank to its peers, with SCM_RIGHTS over an abstract Unix
 * socket. Any local user can connect to such a socket, or take its name once it is closed. So the
 * two sides authenticate each other, with secrets that have travelled only through the group.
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

/** Send @p descriptor to @p receivers clients that hold the credentials, and to nobody else. */
enum rdzv_status rdzv_fd_send(const struct rdzv_fd_credentials *credentials, int listener,
                              int descriptor, int receivers, struct rdzv_stop_check stop);

/** Fetch the file descriptor. Fails with RDZV_ERR_UNREACHABLE if the real sender is not there. */
enum rdzv_status rdzv_fd_receive(const struct rdzv_fd_credentials *credentials,
                                 struct rdzv_stop_check stop, int *descriptor);
