/* SPDX-License-Identifier: MIT */
/* A bad network between clients and a daemon, on a thread of the test. */
#pragma once

#include <stddef.h>

struct proxy;

enum proxy_mode {
    PROXY_FORWARD,
    PROXY_DROP_REPLIES, /* Requests still arrive. */
    PROXY_REFUSE,       /* Connections are closed, new ones too. */
    PROXY_DROP_ALL,     /* Nothing arrives, not even a close. */
};

enum proxy_direction {
    TO_DAEMON,
    FROM_DAEMON,
};

struct proxy_counts {
    unsigned connections, cuts;
    size_t reads[2], bytes[2]; /* What was forwarded, by direction. */
};

/** @param cut_within If not 0, each connection is cut after a random count of bytes below this. */
struct proxy *proxy_start(const char *daemon_endpoint, size_t cut_within);

const char *proxy_endpoint(const struct proxy *proxy);

void proxy_set_mode(struct proxy *proxy, enum proxy_mode mode);

/** Treat the connections that are open now as PROXY_DROP_ALL does. New ones are not affected. */
void proxy_silence_open_connections(struct proxy *proxy);

/** Cut a connection once, when @p bytes more have passed. SIZE_MAX takes that back. */
void proxy_cut_after(struct proxy *proxy, enum proxy_direction direction, size_t bytes);

struct proxy_counts proxy_counts(const struct proxy *proxy);

/** Release the proxy, and return how many connections it cut. */
unsigned proxy_stop(struct proxy *proxy);
