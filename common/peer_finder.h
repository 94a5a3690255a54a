/* SPDX-License-Identifier: MIT */
/* What a server can ask the kernel about a peer that has no token: its route and its user. */
#pragma once

#include "common/peer.h"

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

/** Whether the peer is on this host, and in our network namespace. */
bool peer_is_local(const struct peer_finder *finder, const struct peer *peer);

/** Whether the peer has come and gone in silence, as a port probe does. */
bool peer_closed_without_sending(const struct peer *peer);

/** Turn on TCP keepalive, for peers that send no heartbeats. Sets errno on failure. */
bool peer_keep_alive(int fd);
