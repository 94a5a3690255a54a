/* SPDX-License-Identifier: MIT */
/* Tells local peers from remote ones, and live peers from those that have gone. */
#include "common/peer_finder.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "common/cidr.h"
#include "common/error.h"

enum rdzv_status peer_finder_open(struct peer_finder *finder)
{
    finder->routes = -1;
    if (!rdzv_user_lookup_open(&finder->users, RDZV_ALL_FUTURE_PEERS))
        return rdzv_fail_errno("prepare to look up the users of peers");
    finder->routes = rdzv_netlink_open(NETLINK_ROUTE);
    if (finder->routes < 0 && rdzv_is_shortage(errno))
        return rdzv_fail_errno("prepare to look up the routes to peers");
    return RDZV_OK;
}

void peer_finder_close(struct peer_finder *finder)
{
    rdzv_user_lookup_close(&finder->users);
    if (finder->routes >= 0)
        close(finder->routes);
}

/* A local peer's source address equals the address that it dialled, unless it binds another. */
static bool source_is_destination(const struct peer *peer, const struct in6_addr *address)
{
    struct rdzv_sockaddr own = {.size = sizeof(own.v6)};
    struct in6_addr own_address;

    if (getsockname(peer->fd, &own.any, &own.size) != 0)
        return false;
    cidr_address_of(&own, own_address.s6_addr);
    return IN6_ARE_ADDR_EQUAL(&own_address, address);
}

static bool has_local_route(int routes, const struct in6_addr *address)
{
    size_t size = IN6_IS_ADDR_V4MAPPED(address) ? sizeof(struct in_addr) : sizeof(*address);
    struct {
        struct rtmsg route;
        struct rtattr attribute;
        uint8_t destination[sizeof(*address)];
    } request = {
        .route.rtm_family = IN6_IS_ADDR_V4MAPPED(address) ? AF_INET : AF_INET6,
        .route.rtm_dst_len = (uint8_t)(8 * size),
        .attribute = {.rta_len = (uint16_t)RTA_LENGTH(size), .rta_type = RTA_DST},
    };
    size_t request_size = sizeof(request.route) + request.attribute.rta_len;
    struct rtmsg found;

    memcpy(request.destination, address->s6_addr + sizeof(*address) - size, size);
    if (rdzv_netlink_ask(routes,
                         (struct rdzv_netlink_message){RTM_GETROUTE, &request, request_size},
                         (struct rdzv_netlink_message){RTM_NEWROUTE, &found, sizeof(found)}))
        return found.rtm_type == RTN_LOCAL;
    return rdzv_is_shortage(errno); /* Fail closed: a remote peer skips the user check. */
}

/* Decides by address, because a peer can close its socket before the daemon looks that up. */
bool peer_is_local(const struct peer_finder *finder, const struct peer *peer)
{
    struct in6_addr address;

    if (peer->address.any.sa_family == AF_UNIX || rdzv_is_loopback(&peer->address))
        return true;
    cidr_address_of(&peer->address, address.s6_addr);
    return source_is_destination(peer, &address) || has_local_route(finder->routes, &address);
}

bool peer_closed_without_sending(const struct peer *peer)
{
    ssize_t size = recv(peer->fd, &(char){0}, 1, MSG_PEEK);

    return size == 0 || (size < 0 && errno == ECONNRESET);
}

bool peer_keep_alive(int fd)
{
    static const int on = 1, idle_seconds = 60, probe_seconds = 15, probes = 8;

    return setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(int)) == 0 &&
           setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle_seconds, sizeof(int)) == 0 &&
           setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &probe_seconds, sizeof(int)) == 0 &&
           setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &probes, sizeof(int)) == 0;
}
