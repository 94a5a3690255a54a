/* SPDX-License-Identifier: MIT */
/* Finds the address at which other nodes can reach this one. Names may block. */
#pragma once

#include <net/if.h>

#include "common/endpoint.h"

/** This end of the route to @p host. */
bool rdzv_route_towards(const char *host, struct rdzv_sockaddr *out);

/** Whether @p host has an address, and none that only this machine can reach. */
bool rdzv_resolve_beyond_loopback(const char *host, struct rdzv_sockaddr *out);

/**
 * Gloo listens at the address of the host's name. If that is loopback, or nothing, name the
 * interface that has the address @p own. Otherwise @p out is empty.
 */
void rdzv_find_gloo_interface(const char *host_name, struct rdzv_sockaddr own,
                              char out[IF_NAMESIZE]);

/** Which of the addresses that this machine advertises is its own, or NULL. A lone one is. */
const struct rdzv_address *rdzv_find_own_address(const struct rdzv_endpoint *endpoint);
