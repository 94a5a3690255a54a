/* SPDX-License-Identifier: MIT */
/* A bad network between clients and a daemon, on a thread of the test. */
#pragma once

#include <stddef.h>

struct proxy;

enum proxy_mode {
    PROXY_FORWARD,
    PROXY_DROP_REPLIES, /* Requests still arrive. */
    PROXY_REFUSE,       /* Connections are closed, new ones too. */
};

/** @param cut_within If not 0, each connection is cut after a random count of bytes below this. */
struct proxy *proxy_start(const char *daemon_endpoint, size_t cut_within);

const char *proxy_endpoint(const struct proxy *proxy);

void proxy_set_mode(struct proxy *proxy, enum proxy_mode mode);

/** Release the proxy, and return how many connections it cut. */
unsigned proxy_stop(struct proxy *proxy);
