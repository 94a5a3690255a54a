/* SPDX-License-Identifier: MIT */
/* Asks the kernel for routes, since a host's name often means loopback, or nothing. */
#include "common/node_address.h"

#include <ifaddrs.h>
#include <stdio.h>

#include "common/peer.h"

static bool resolve(const char *host, struct rdzv_sockaddr out[RDZV_RESOLVED_MAX], size_t *count)
{
    struct rdzv_address address = {.port = RDZV_DEFAULT_PORT};

    snprintf(address.host, sizeof(address.host), "%s", host);
    return rdzv_address_resolve(&address, out, count) == RDZV_OK;
}

bool rdzv_route_towards(const char *host, struct rdzv_sockaddr *out)
{
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    size_t count;

    return resolve(host, resolved, &count) && rdzv_address_source(resolved, out);
}

bool rdzv_resolve_beyond_loopback(const char *host, struct rdzv_sockaddr *out)
{
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    size_t count = 0;

    if (!resolve(host, resolved, &count))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (rdzv_is_loopback(&resolved[i]))
            return false;
    }
    *out = resolved[0];
    return true;
}

/* @p out is empty if no interface has the address. */
static void find_interface(struct rdzv_sockaddr address, char out[IF_NAMESIZE])
{
    struct rdzv_sockaddr other = {.size = address.size};
    struct ifaddrs *interfaces;

    out[0] = '\0';
    if (getifaddrs(&interfaces) != 0)
        return;
    rdzv_sockaddr_set_port(&address, 0);
    for (const struct ifaddrs *each = interfaces; each && !out[0]; each = each->ifa_next) {
        if (!each->ifa_addr || each->ifa_addr->sa_family != address.any.sa_family)
            continue;
        memcpy(&other.v6, each->ifa_addr, address.size);
        if (rdzv_sockaddr_equal(&address, &other))
            snprintf(out, IF_NAMESIZE, "%s", each->ifa_name);
    }
    freeifaddrs(interfaces);
}

void rdzv_find_gloo_interface(const char *host_name, struct rdzv_sockaddr own,
                              char out[IF_NAMESIZE])
{
    out[0] = '\0';
    if (!rdzv_resolve_beyond_loopback(host_name, &(struct rdzv_sockaddr){0}))
        find_interface(own, out);
}

/* A bind would not tell: head nodes with a floating address often set ip_nonlocal_bind. */
static bool is_own(const char *host)
{
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    char interface[IF_NAMESIZE];
    size_t count = 0;

    if (!resolve(host, resolved, &count))
        return false;
    for (size_t i = 0; i < count; i++) {
        find_interface(resolved[i], interface);
        if (interface[0] || rdzv_is_loopback(&resolved[i]))
            return true;
    }
    return false;
}

const struct rdzv_address *rdzv_find_own_address(const struct rdzv_endpoint *endpoint)
{
    for (size_t i = 0; i < endpoint->count; i++) {
        if (endpoint->count == 1 || is_own(endpoint->addresses[i].host))
            return &endpoint->addresses[i];
    }
    return NULL;
}
