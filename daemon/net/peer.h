/* SPDX-License-Identifier: MIT */
/* Identifies a peer that has no token, by asking the kernel for its route and its user. */
#pragma once

#include "common/peer.h"
#include "daemon/settings.h"

/** The sockets for those queries. They are opened early, since descriptors may run out later. */
struct peer_finder {
    struct rdzv_user_lookup users;
    int routes; /* A netlink socket, or -1 in some sandboxes. */
};

struct peer {
    int fd;
    struct rdzv_sockaddr address;
};

/** Call peer_finder_close() even if this fails. */
enum rdzv_status peer_finder_open(struct peer_finder *finder);
void peer_finder_close(struct peer_finder *finder);

/** The address as IPv6; IPv4 is mapped into it. */
void peer_ip_address(const struct rdzv_sockaddr *address, uint8_t out[16]);

/** Whether the peer is on this host, and in the daemon's network namespace. */
bool peer_is_local(const struct peer_finder *finder, const struct peer *peer);

/**
 * Check the user of a local peer.
 * @return ROLE_ADMIN if it may pass. Otherwise ROLE_OTHER_USER, ROLE_UNKNOWN_USER or ROLE_HUNG_UP,
 *         or ROLE_NOBODY, with the error detail, if the kernel lacked the memory to say.
 */
struct identity peer_check_user(const struct peer_finder *finder, const struct settings *settings,
                                const struct peer *peer);
