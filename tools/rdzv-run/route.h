/* SPDX-License-Identifier: MIT */
/* How this node's ranks reach a PyTorch port of the daemon, which must admit them by address. */
#pragma once

#include "common/address.h"
#include "tools/rdzv-run/daemon.h"

/** All zeroes if the ranks are on the daemon's host, where it can tell who they are. */
struct route {
    char host[RDZV_HOST_MAX];
    json_t *sources; /* An array of the addresses from which the ranks may connect. */
};

/** Release out->sources with json_decref(), whatever the result. */
enum rdzv_status route_find(const struct daemon *daemon, const struct options *options,
                            struct route *out);

/** Before an attempt: of several daemons, the one that answers now will have the port. */
void route_follow_takeover(const struct daemon *daemon, struct route *route);
