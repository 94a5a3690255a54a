/* SPDX-License-Identifier: MIT */
/* What the kernel knows of the other end of a connection. */
#pragma once

#include <sys/types.h>

#include "common/address.h"

/** The address as IPv6; IPv4 is mapped into it. */
void peer_ip_address(const struct rdzv_sockaddr *address, uint8_t out[16]);

/** Whether the TCP peer of @p fd is on this host. */
bool peer_is_local(int fd, const struct rdzv_sockaddr *peer);

/** A socket for peer_tcp_user(), or -1. Open it early: descriptors may run out later. */
int peer_open_diagnostics(void);

/** Find the user who made the socket at the other end of a local TCP connection. */
bool peer_tcp_user(int diagnostics, int fd, const struct rdzv_sockaddr *peer, uid_t *out);
