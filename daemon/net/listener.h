/* SPDX-License-Identifier: MIT */
/* Listening sockets, for the native protocol and for PyTorch ports. */
#pragma once

#include "common/address.h"
#include "daemon/net/loop.h"

enum {
    ACCEPTS_PER_TURN = 128
};

/** A job's PyTorch port, with one listener for each address. */
struct port {
    struct job *job;
    uint16_t number; /* 0 for the torch-listen listeners of the job "default". */
    LIST_HEAD(, listener) listeners;
};

struct listener {
    struct port *port; /* NULL for a native listener. */
    TAILQ_ENTRY(listener) in_loop;
    LIST_ENTRY(listener) in_port;
    struct loop *loop;
    int fd;
    struct event *acceptable;
    struct timer resume_timer; /* Ends a pause in accepting. */
    struct rdzv_sockaddr bound;
    uint64_t explanations_second;     /* The rate limit's current second, on the core's clock. */
    unsigned explanations;            /* Peers refused in that second. */
    bool owns_file;                   /* Closing removes the Unix socket's file. */
    char name[RDZV_ADDRESS_TEXT_MAX]; /* The numeric address, with the bound port. */
};

/**
 * Listen on everything that @p text resolves to. It may block, so call it before the loop runs.
 * @param port NULL for the native protocol.
 */
enum rdzv_status listeners_open(struct loop *loop, const char *text, struct port *port);

/** Listen on one address. On failure, errno says why. */
enum rdzv_status listener_open(struct loop *loop, const struct rdzv_sockaddr *address,
                               struct port *port);

/** Take over a listening socket, which is closed on failure. @p out may be NULL. */
enum rdzv_status listener_adopt(struct loop *loop, int fd, struct port *port,
                                struct listener **out);

void listener_close(struct listener *listener);

/** The address at which other hosts reach the listener. */
void listener_advertise(const struct loop *loop, const struct listener *listener,
                        struct rdzv_address *out);

/** Bind @p fd with a listener's options. Sets errno on failure. */
bool listener_bind(int fd, const struct rdzv_sockaddr *address);

/** Set the loop's endpoint from its native listeners, preferring TCP. One must exist. */
void listeners_choose_endpoint(struct loop *loop);
