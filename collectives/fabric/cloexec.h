/* SPDX-License-Identifier: MIT */
/*
 * Makes libfabric's descriptors close-on-exec. libfabric opens them without that flag and does not
 * expose them, so they have to be found among the process's descriptors. A child that inherited
 * them would keep ports and connections open long after the job.
 */
#pragma once

#include "common/address.h"

/** Run @p open, and mark the sockets and epoll sets that appear meanwhile. */
enum rdzv_status rdzv_cloexec_during(enum rdzv_status (*open)(void *context), void *context);

/**
 * Duplicate the socket that listens at @p address, or return -1. A forked child may hold the socket
 * too, so the caller needs the duplicate to free the port with shutdown().
 */
int rdzv_copy_listener(const struct rdzv_sockaddr *address);

/** Mark each TCP connection whose local or remote address satisfies @p is_listener. */
void rdzv_cloexec_connections(bool (*is_listener)(const struct rdzv_sockaddr *end,
                                                  const void *context),
                              const void *context);
