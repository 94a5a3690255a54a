/* SPDX-License-Identifier: MIT */
/*
 * Reads the machine's network interfaces. libfabric's own choice would silently fall back to
 * loopback when a link has only just come up, or when FI_TCP_IFACE is misspelt.
 */
#include "collectives/fabric/interface.h"

#include <ifaddrs.h>

#include "common/error.h"
#include "common/peer.h"
#include "common/text.h"

/** @param host From host_of(). */
static bool is_external(const struct rdzv_sockaddr *host)
{
    return host->size > 0 && !rdzv_is_loopback(host);
}

static bool is_link_local(const struct rdzv_sockaddr *address)
{
    return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
}

/** A copy with no port. Its family is AF_UNSPEC unless @p address is an IP address. */
static struct rdzv_sockaddr host_of(const struct sockaddr *address)
{
    struct rdzv_sockaddr host = {0};

    if (address && (address->sa_family == AF_INET || address->sa_family == AF_INET6)) {
        host.size = address->sa_family == AF_INET ? sizeof(host.v4) : sizeof(host.v6);
        memcpy(&host.v6, address, host.size);
        rdzv_sockaddr_set_port(&host, 0);
    }
    return host;
}

static const char *name_of_owner(const struct ifaddrs *list, const struct rdzv_sockaddr *host)
{
    for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
        struct rdzv_sockaddr address = host_of(entry->ifa_addr);

        if (rdzv_sockaddr_equal(&address, host))
            return entry->ifa_name;
    }
    return "";
}

/** Pick one address per family: @p source, or else the first, with link-local as a last resort. */
static void collect(const struct ifaddrs *list, const char *name,
                    const struct rdzv_sockaddr *source, struct rdzv_interface *out)
{
    bool has_source = strcmp(name_of_owner(list, source), name) == 0;

    for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
        struct rdzv_sockaddr address = host_of(entry->ifa_addr);
        struct rdzv_sockaddr *best = address.any.sa_family == AF_INET ? &out->v4 : &out->v6;

        if (address.size > 0 && strcmp(entry->ifa_name, name) == 0 &&
            (best->size == 0 || (is_link_local(best) && !is_link_local(&address))))
            *best = address;
    }
    out->preferred = out->v4.size > 0 ? AF_INET : out->v6.any.sa_family;
    if (has_source && is_external(source)) {
        out->preferred = source->any.sa_family;
        *(out->preferred == AF_INET ? &out->v4 : &out->v6) = *source;
    }
}

enum rdzv_status rdzv_interface_find(const struct rdzv_sockaddr *source, struct rdzv_interface *out)
{
    const char *variable = rdzv_getenv("FI_NET_IFACE") ? "FI_NET_IFACE" : "FI_TCP_IFACE";
    const char *wanted = rdzv_getenv(variable);
    struct rdzv_sockaddr host = host_of(&source->any);
    char escaped[RDZV_ERRMSG_MAX / 8];
    struct ifaddrs *list;

    memset(out, 0, sizeof(*out)); /* The struct goes to rank 0, padding included. */
    if (!wanted && !is_external(&host))
        return RDZV_OK;
    if (getifaddrs(&list) != 0)
        return rdzv_fail_errno("cannot list the network interfaces");
    collect(list, wanted ? wanted : name_of_owner(list, &host), &host, out);
    freeifaddrs(list);

    if (wanted && out->preferred == AF_UNSPEC)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "%s is \"%s\", but no interface of that name has an address: give one "
                         "that \"ip address\" shows",
                         variable, rdzv_escape(escaped, sizeof(escaped), rdzv_str(wanted)));
    return RDZV_OK;
}

enum rdzv_status rdzv_interface_towards(const struct rdzv_sockaddr *other,
                                        struct rdzv_sockaddr *out)
{
    char text[RDZV_ADDRESS_TEXT_MAX];

    if (other->any.sa_family == AF_UNSPEC) {
        *out = (struct rdzv_sockaddr){
            .size = sizeof(out->v4),
            .v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}},
        };
        return RDZV_OK;
    }
    if (is_link_local(other))
        return rdzv_fail(RDZV_ERR_UNSUPPORTED,
                         "the other nodes have link-local addresses, which do not show what "
                         "interface leads to them: name it in FI_TCP_IFACE");
    if (!rdzv_address_source(other, out)) {
        rdzv_set_errmsg_errno("cannot find a route to the other nodes, such as %s",
                              rdzv_sockaddr_format(text, other));
        return RDZV_ERR_NETWORK;
    }
    rdzv_sockaddr_set_port(out, 0);
    return RDZV_OK;
}
