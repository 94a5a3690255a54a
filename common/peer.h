/* SPDX-License-Identifier: MIT */
/* Asks the kernel which user is at the other end of a connection within this host. */
#pragma once

#include <sys/types.h>

#include "common/address.h"

enum rdzv_peer_state {
    RDZV_PEER_KNOWN,
    RDZV_PEER_CLOSED,     /* A closed TCP socket has no user, though its bytes may still be read. */
    RDZV_PEER_HIDDEN,     /* The peer is behind NAT, or its socket is bound to a device. */
    RDZV_PEER_UNKNOWABLE, /* The kernel cannot tell users apart for us. */
    RDZV_PEER_TRY_AGAIN,  /* The kernel lacked the memory to answer. errno is set. */
};

/** State that is opened in advance, so that a lookup works even when descriptors have run out. */
struct rdzv_user_lookup {
    int diagnostics;     /* A socket for NETLINK_SOCK_DIAG, or -1. Only TCP needs it. */
    bool maps_everybody; /* In our user namespace, every user has an ID of their own. */
};

enum rdzv_lookup_use {
    RDZV_ONE_UNIX_PEER,
    RDZV_ONE_TCP_PEER,
    RDZV_ALL_FUTURE_PEERS,
};

/** Fails, with errno, if descriptors or memory are short. Close @p lookup after a failure too. */
bool rdzv_user_lookup_open(struct rdzv_user_lookup *lookup, enum rdzv_lookup_use use);
void rdzv_user_lookup_close(struct rdzv_user_lookup *lookup);

/** Whether the errno value @p error is a transient lack of descriptors or memory. */
bool rdzv_is_shortage(int error);

/** Open a socket for rdzv_netlink_ask(). Returns -1 on failure, as in some sandboxes. */
int rdzv_netlink_open(int protocol);

struct rdzv_netlink_message {
    uint16_t type;
    void *body;
    size_t size;
};

/** Send a request and read the start of its one reply, without blocking. Sets errno on failure. */
bool rdzv_netlink_ask(int netlink, struct rdzv_netlink_message request,
                      struct rdzv_netlink_message answer);

/** Whether @p address is ::1, or is in 127.0.0.0/8 as IPv4 or IPv4-mapped IPv6. */
bool rdzv_is_loopback(const struct rdzv_sockaddr *address);

/** The same for an address in numeric form. A name is not looked up, and gives false. */
bool rdzv_is_loopback_number(const char *host);

/** Find the user at the other end of @p fd. If that end is a server's, it must have accepted. */
enum rdzv_peer_state rdzv_peer_user(const struct rdzv_user_lookup *lookup, int fd,
                                    const struct rdzv_sockaddr *peer, uid_t *out);

/** Find the user who holds the end @p from of a TCP connection whose other end is on any host. */
enum rdzv_peer_state rdzv_socket_user(const struct rdzv_user_lookup *lookup,
                                      const struct rdzv_sockaddr *from,
                                      const struct rdzv_sockaddr *to, uid_t *out);

/** Whether @p user is ours or root, from whom we can hide nothing anyway. */
bool rdzv_is_us_or_root(uid_t user);

/** Read RDZV_INSECURE, by which a user says that the machine's other users are trusted. */
enum rdzv_status rdzv_read_insecure(bool *out);
