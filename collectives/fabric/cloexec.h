/* SPDX-License-Identifier: MIT */
/*
 * Makes libfabric's descriptors close-on-exec. It opens them without that flag and never shows
 * them, so they are recognised among the process's. A child that inherited them would keep ports
 * and connections open long after the job.
 */
#pragma once

#include "common/address.h"

/** Run @p open, and mark the sockets and epoll sets that appear meanwhile. */
enum rdzv_status rdzv_cloexec_during(enum rdzv_status (*open)(void *context), void *context);

/**
 * A copy of the socket that listens at @p address, or -1. A forked child may have another, so only
 * shutdown() frees the port.
 */
int rdzv_copy_listener(const struct rdzv_sockaddr *address);

/** Mark each TCP connection that has an end for which @p is_listener holds. */
void rdzv_cloexec_connections(bool (*is_listener)(const struct rdzv_sockaddr *end,
                                                  const void *context),
                              const void *context);
