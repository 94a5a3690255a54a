/* SPDX-License-Identifier: MIT */
/* Asks the kernel for routes, since a host's name often means loopback, or nothing. */
#include "tools/rdzv-run/master_address.h"

#include <ifaddrs.h>

#include "client/private.h"
#include "common/cidr.h"
#include "common/error.h"
#include "common/node_address.h"
#include "common/peer.h"
#include "tools/rdzv-run/report.h"

json_t *master_address_offer(struct rdzv_client *client)
{
    struct rdzv_sockaddr source = {0};
    struct rdzv_address address;

    if (client)
        rdzv_client_source(client, &source);
    if ((source.any.sa_family != AF_INET && source.any.sa_family != AF_INET6) ||
        rdzv_is_loopback(&source))
        return json_null();
    rdzv_address_from_sockaddr(&source, &address);
    return json_string(address.host);
}

static bool route_towards_node(const json_t *offer, struct rdzv_sockaddr *out)
{
    const char *host = json_string_value(json_object_get(offer, "address"));

    return host && rdzv_route_towards(host, out);
}

/*
 * A node may reach the daemon on loopback, on a Unix socket or in another address family, so the
 * route to another node comes first. Its own offer serves when the others are on the daemon's host.
 */
static bool route_towards_nodes(const json_t *offers, size_t self, struct rdzv_sockaddr *out)
{
    size_t count = json_array_size(offers);

    for (size_t node = 0; node < count; node++) {
        if (node != self && route_towards_node(json_array_get(offers, node), out))
            return true;
    }
    return count > 1 && route_towards_node(json_array_get(offers, self), out);
}

void master_address_find_interface(const json_t *offers, int node, char out[IF_NAMESIZE])
{
    struct rdzv_sockaddr own;

    out[0] = '\0';
    if (!rdzv_getenv("GLOO_SOCKET_IFNAME") && route_towards_nodes(offers, (size_t)node, &own))
        rdzv_find_gloo_interface(own_host_name(), own, out);
}

static bool is_in_range(const struct cidr *range, const struct rdzv_sockaddr *address)
{
    return cidr_any_contains(rdzv_mem(range, sizeof(*range)), address);
}

/* An address from the middle of the range, since those at its ends may mean a broadcast. */
static struct rdzv_sockaddr host_in_range(const struct cidr *range)
{
    struct rdzv_sockaddr host = {.size = sizeof(host.v6), .v6.sin6_family = AF_INET6};
    uint8_t *bytes = host.v6.sin6_addr.s6_addr;

    memcpy(bytes, range->address, sizeof(range->address));
    for (unsigned bit = range->bits; bit < 128; bit++) {
        uint8_t mask = (uint8_t)(0x80 >> bit % 8);

        bytes[bit / 8] = bit == range->bits ? bytes[bit / 8] | mask : bytes[bit / 8] & ~mask;
    }
    if (IN6_IS_ADDR_V4MAPPED(&host.v6.sin6_addr)) {
        struct sockaddr_in v4 = {.sin_family = AF_INET};

        memcpy(&v4.sin_addr, bytes + 12, sizeof(v4.sin_addr));
        host = (struct rdzv_sockaddr){.size = sizeof(v4), .v4 = v4};
    }
    rdzv_sockaddr_set_port(&host, RDZV_DEFAULT_PORT);
    return host;
}

static bool find_interface_in_range(const struct cidr *range, sa_family_t family,
                                    struct rdzv_sockaddr *out)
{
    struct rdzv_sockaddr own = {.size = family == AF_INET ? sizeof(own.v4) : sizeof(own.v6)};
    struct ifaddrs *interfaces;
    bool found = false;

    if (getifaddrs(&interfaces) != 0)
        return false;
    for (const struct ifaddrs *each = interfaces; each && !found; each = each->ifa_next) {
        if (!each->ifa_addr || each->ifa_addr->sa_family != family ||
            (each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP)
            continue;
        memcpy(&own.v6, each->ifa_addr, own.size);
        /* A link-local address needs the name of an interface, which only this host knows. */
        found = is_in_range(range, &own) && (family == AF_INET || own.v6.sin6_scope_id == 0);
    }
    freeifaddrs(interfaces);
    if (found)
        *out = own;
    return found;
}

/* A range may be wider than our subnet in it. Its middle then has the default route, or none. */
static bool route_towards_range(const char *text, struct rdzv_sockaddr *out)
{
    struct cidr range;

    if (cidr_parse(text, &range) != RDZV_OK)
        return false;

    struct rdzv_sockaddr host = host_in_range(&range);
    bool has_route = rdzv_address_source(&host, out);
    if (has_route && is_in_range(&range, out))
        return true;
    return find_interface_in_range(&range, host.any.sa_family, out) || has_route;
}

enum rdzv_status master_address_choose(const struct options *options, const json_t *offers,
                                       struct rdzv_address *out)
{
    struct rdzv_sockaddr own;
    bool found = (options->local_addr && rdzv_resolve_beyond_loopback(options->local_addr, &own)) ||
                 route_towards_nodes(offers, 0, &own);

    for (size_t i = 0; !found && i < options->allowed_count; i++)
        found = route_towards_range(options->allowed[i], &own);
    if (!found && options->allowed_count)
        return rdzv_fail(RDZV_ERR_UNREACHABLE,
                         "--allow: this node has no route to %s: name a network that it is on",
                         options->allowed[0]);
    *out = (struct rdzv_address){.host = "127.0.0.1"};
    if (found)
        rdzv_address_from_sockaddr(&own, out);
    out->port = options->master_port;
    return RDZV_OK;
}
