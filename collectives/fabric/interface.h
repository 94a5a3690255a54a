/* SPDX-License-Identifier: MIT */
/* Chooses the IP address at which a rank listens for other nodes. */
#pragma once

#include "common/address.h"

/** The addresses of one network interface. A missing address has the family AF_UNSPEC. */
struct rdzv_interface {
    struct rdzv_sockaddr v4, v6;
    sa_family_t preferred; /* AF_UNSPEC if the interface is not known yet. */
};

/**
 * Find the interface that FI_TCP_IFACE names, or else the one that has @p source. Loopback and
 * Unix sockets say nothing of the network, so such a source leaves the interface unknown.
 */
enum rdzv_status rdzv_interface_find(const struct rdzv_sockaddr *source,
                                     struct rdzv_interface *out);

/**
 * For a rank that does not know its interface: find the source address of its route to @p other.
 * @param other Another rank's address. AF_UNSPEC, if no rank knows its interface, selects loopback.
 */
enum rdzv_status rdzv_interface_towards(const struct rdzv_sockaddr *other,
                                        struct rdzv_sockaddr *out);
