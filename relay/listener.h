/* SPDX-License-Identifier: MIT */
/* A listening socket, which backs off while descriptors are short. */
#pragma once

#include <event2/listener.h>

#include "common/peer_finder.h"

/** Takes over the peer's socket, which is non-blocking. */
typedef void accept_fn(void *context, const struct peer *peer);

/** All zeroes is a closed listener. */
struct listener {
    struct evconnlistener *acceptor;
    struct event *resume_timer;
    struct rdzv_sockaddr bound;
    accept_fn *on_accept;
    void *context;
};

/** Call listener_stop() whatever the result. */
enum rdzv_status listener_start(struct listener *listener, struct event_base *base,
                                const struct rdzv_address *address, accept_fn *on_accept,
                                void *context);

/** Removes a socket's file too. */
void listener_stop(struct listener *listener);
