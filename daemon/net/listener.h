/* SPDX-License-Identifier: MIT */
/* Listening sockets. */
#pragma once

#include "common/address.h"
#include "daemon/net/loop.h"

enum {
    ACCEPTS_PER_TURN = 128
};

/** One job's listeners. */
struct port {
    struct job *job;
    uint16_t number; /* 0 for the fixed listeners of the job "default". */
    LIST_HEAD(, listener) listeners;
};

struct listener {
    struct port *port; /* NULL for a native listener. */
    TAILQ_ENTRY(listener) in_loop;
    LIST_ENTRY(listener) in_port;
    struct loop *loop;
    int fd;
    struct event *acceptable;
    struct timer resume_timer;
    struct rdzv_sockaddr bound;
    uint64_t explanations_second;     /* On the core's clock. */
    unsigned explanations;            /* Refused peers in that second. */
    bool owns_file;                   /* It made its Unix socket's file, and so removes it. */
    char name[RDZV_ADDRESS_TEXT_MAX]; /* In numbers, with the real port. */
};

/**
 * Listen on everything that @p text resolves to. It may block, so call it before the loop runs.
 * @param port NULL for the native protocol.
 */
enum rdzv_status listeners_open(struct loop *loop, const char *text, struct port *port);

/** On failure, errno says why. */
enum rdzv_status listener_open(struct loop *loop, const struct rdzv_sockaddr *address,
                               struct port *port);

/** Take over a socket that already listens, even on failure. @p out may be NULL. */
enum rdzv_status listener_adopt(struct loop *loop, int fd, struct port *port,
                                struct listener **out);

void listener_close(struct listener *listener);

/** The address at which other hosts reach the listener. */
void listener_advertise(const struct loop *loop, const struct listener *listener,
                        struct rdzv_address *out);

/** Set the loop's endpoint from its native listeners, preferring TCP. There must be one. */
void listeners_choose_endpoint(struct loop *loop);
