/* SPDX-License-Identifier: MIT */
/* Finds a peer's user: with SO_PEERCRED on a Unix socket, and with sock_diag on TCP. */
#include "common/peer.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <unistd.h>

#include "common/error.h"
#include "common/text.h"

enum {
    OVERFLOW_UID = 65534
};

bool rdzv_is_shortage(int error)
{
    return error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS;
}

int rdzv_netlink_open(int protocol)
{
    return socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
}

/* The kernel replies before sendmsg() returns. Only a privileged process could forge a reply. */
bool rdzv_netlink_ask(int netlink, struct rdzv_netlink_message request,
                      struct rdzv_netlink_message answer)
{
    struct nlmsghdr header = {
        .nlmsg_len = (uint32_t)NLMSG_LENGTH(request.size),
        .nlmsg_type = request.type,
        .nlmsg_flags = NLM_F_REQUEST,
    };
    struct iovec parts[] = {{&header, sizeof(header)}, {request.body, request.size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts)};

    /* Drain any stale reply to an earlier request, which would describe another socket. */
    while (recv(netlink, &(char){0}, 1, 0) > 0)
        continue;
    if (sendmsg(netlink, &message, 0) < 0)
        return false;
    parts[1] = (struct iovec){answer.body, answer.size};

    ssize_t size = recvmsg(netlink, &message, 0);
    if (size < 0)
        return false;
    if (size == (ssize_t)NLMSG_LENGTH(answer.size) && header.nlmsg_type == answer.type)
        return true;

    int negated_error = -EPROTO;
    if (size >= (ssize_t)NLMSG_LENGTH(sizeof(negated_error)) && header.nlmsg_type == NLMSG_ERROR)
        memcpy(&negated_error, answer.body, sizeof(negated_error));
    errno = -negated_error;
    return false;
}

bool rdzv_is_loopback(const struct rdzv_sockaddr *address)
{
    const struct in6_addr *ipv6 = &address->v6.sin6_addr;

    if (address->any.sa_family == AF_INET)
        return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return address->any.sa_family == AF_INET6 &&
           (IN6_IS_ADDR_LOOPBACK(ipv6) ||
            (IN6_IS_ADDR_V4MAPPED(ipv6) && ipv6->s6_addr[12] == IN_LOOPBACKNET));
}

bool rdzv_is_loopback_number(const char *host)
{
    struct rdzv_sockaddr v4 = {.v4.sin_family = AF_INET}, v6 = {.v6.sin6_family = AF_INET6};

    return (inet_pton(AF_INET, host, &v4.v4.sin_addr) == 1 && rdzv_is_loopback(&v4)) ||
           (inet_pton(AF_INET6, host, &v6.v6.sin6_addr) == 1 && rdzv_is_loopback(&v6));
}

static void copy_end(const struct rdzv_sockaddr *end, __be16 *port, __be32 address[4])
{
    if (end->any.sa_family == AF_INET) {
        *port = end->v4.sin_port;
        address[0] = end->v4.sin_addr.s_addr;
    } else {
        *port = end->v6.sin6_port;
        memcpy(address, &end->v6.sin6_addr, sizeof(end->v6.sin6_addr));
    }
}

/* One lookup in the kernel's hash table. If no connection matches, a listener at @p from may. */
static bool find_socket(int diagnostics, const struct rdzv_sockaddr *from,
                        const struct rdzv_sockaddr *to, struct inet_diag_msg *out)
{
    struct inet_diag_req_v2 request = {
        .sdiag_family = (uint8_t)from->any.sa_family,
        .sdiag_protocol = IPPROTO_TCP,
        .idiag_states = UINT32_MAX,
        .id.idiag_if = from->any.sa_family == AF_INET6 ? from->v6.sin6_scope_id : 0,
        .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE},
    };

    copy_end(from, &request.id.idiag_sport, request.id.idiag_src);
    copy_end(to, &request.id.idiag_dport, request.id.idiag_dst);
    return rdzv_netlink_ask(
        diagnostics, (struct rdzv_netlink_message){SOCK_DIAG_BY_FAMILY, &request, sizeof(request)},
        (struct rdzv_netlink_message){SOCK_DIAG_BY_FAMILY, out, sizeof(*out)});
}

/* sock_diag shows an orphaned socket as root's. A half-closed socket still has its owner. */
static bool is_held_open(const struct inet_diag_msg *found)
{
    return found->idiag_inode != 0 &&
           (found->idiag_state == TCP_ESTABLISHED || found->idiag_state == TCP_FIN_WAIT1 ||
            found->idiag_state == TCP_FIN_WAIT2);
}

static enum rdzv_peer_state find_tcp_user(int diagnostics, int fd, const struct rdzv_sockaddr *peer,
                                          uid_t *out)
{
    struct rdzv_sockaddr own = {.size = sizeof(own.v6)};
    struct inet_diag_msg found;

    if (getsockname(fd, &own.any, &own.size) != 0)
        return RDZV_PEER_HIDDEN;

    bool is_answered = find_socket(diagnostics, peer, &own, &found);
    if (!is_answered && rdzv_is_shortage(errno))
        return RDZV_PEER_TRY_AGAIN;

    bool exists = is_answered && found.idiag_state != TCP_LISTEN;
    /* Check after the lookup: after a reset, another user may connect from the same port. */
    struct rdzv_sockaddr ignored = {.size = sizeof(ignored.v6)};
    bool was_reset = getpeername(fd, &ignored.any, &ignored.size) != 0;
    if (was_reset || (exists && !is_held_open(&found)))
        return RDZV_PEER_CLOSED;
    if (exists) {
        *out = found.idiag_uid;
        return RDZV_PEER_KNOWN;
    }
    /* If the kernel cannot find our own socket either, it has no sock_diag for TCP. */
    if (find_socket(diagnostics, &own, peer, &found))
        return RDZV_PEER_HIDDEN;
    return rdzv_is_shortage(errno) ? RDZV_PEER_TRY_AGAIN : RDZV_PEER_UNKNOWABLE;
}

static enum rdzv_peer_state find_unix_user(int fd, uid_t *out)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
        return RDZV_PEER_UNKNOWABLE;
    *out = peer.uid;
    return RDZV_PEER_KNOWN;
}

/* A kernel without uid_map has no user namespaces. Fails only on a shortage of resources. */
static bool read_user_map(bool *maps_everybody)
{
    FILE *map = fopen("/proc/self/uid_map", "re");
    char line[64];

    if (!map) {
        *maps_everybody = errno == ENOENT;
        return !rdzv_is_shortage(errno);
    }
    *maps_everybody = fgets(line, sizeof(line), map) && strstr(line, " 4294967295\n");
    fclose(map);
    return true;
}

bool rdzv_user_lookup_open(struct rdzv_user_lookup *lookup, enum rdzv_lookup_use use)
{
    *lookup = (struct rdzv_user_lookup){.diagnostics = -1};
    /* The map matters only if we run as the overflow UID, to which a server may yet switch. */
    if ((use == RDZV_ALL_FUTURE_PEERS || geteuid() == OVERFLOW_UID) &&
        !read_user_map(&lookup->maps_everybody))
        return false;
    if (use == RDZV_ONE_UNIX_PEER)
        return true;
    lookup->diagnostics = rdzv_netlink_open(NETLINK_SOCK_DIAG);
    return lookup->diagnostics >= 0 || !rdzv_is_shortage(errno);
}

void rdzv_user_lookup_close(struct rdzv_user_lookup *lookup)
{
    if (lookup->diagnostics >= 0)
        close(lookup->diagnostics);
}

/* Users that our user namespace does not map all have the overflow UID, and look like us. */
static bool is_ambiguous(const struct rdzv_user_lookup *lookup, uid_t user)
{
    return user == OVERFLOW_UID && geteuid() == OVERFLOW_UID && !lookup->maps_everybody;
}

enum rdzv_peer_state rdzv_peer_user(const struct rdzv_user_lookup *lookup, int fd,
                                    const struct rdzv_sockaddr *peer, uid_t *out)
{
    enum rdzv_peer_state state = peer->any.sa_family == AF_UNIX
                                     ? find_unix_user(fd, out)
                                     : find_tcp_user(lookup->diagnostics, fd, peer, out);

    return state == RDZV_PEER_KNOWN && is_ambiguous(lookup, *out) ? RDZV_PEER_UNKNOWABLE : state;
}

enum rdzv_peer_state rdzv_socket_user(const struct rdzv_user_lookup *lookup,
                                      const struct rdzv_sockaddr *from,
                                      const struct rdzv_sockaddr *to, uid_t *out)
{
    struct inet_diag_msg found;

    if (!find_socket(lookup->diagnostics, from, to, &found)) {
        if (rdzv_is_shortage(errno))
            return RDZV_PEER_TRY_AGAIN;
        return errno == ENOENT ? RDZV_PEER_HIDDEN : RDZV_PEER_UNKNOWABLE;
    }
    if (!is_held_open(&found))
        return found.idiag_state == TCP_LISTEN ? RDZV_PEER_HIDDEN : RDZV_PEER_CLOSED;
    *out = found.idiag_uid;
    return is_ambiguous(lookup, *out) ? RDZV_PEER_UNKNOWABLE : RDZV_PEER_KNOWN;
}

bool rdzv_is_us_or_root(uid_t user)
{
    return user == 0 || user == geteuid();
}

enum rdzv_status rdzv_read_insecure(bool *out)
{
    const char *text = rdzv_getenv("RDZV_INSECURE");

    *out = text && strcmp(text, "1") == 0;
    if (text && !*out && strcmp(text, "0") != 0)
        return rdzv_fail(RDZV_ERR_INVALID, "RDZV_INSECURE: \"%s\" is neither 1 nor 0",
                         RDZV_ESCAPED(rdzv_str(text)));
    return RDZV_OK;
}
