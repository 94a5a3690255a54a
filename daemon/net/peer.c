/* SPDX-License-Identifier: MIT */
/* TCP has no SO_PEERCRED, but sock_diag can look up the peer's socket by its addresses. */
#include "daemon/net/peer.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>

#include "daemon/core/cidr.h"

void peer_ip_address(const struct rdzv_sockaddr *address, uint8_t out[16])
{
    if (address->any.sa_family == AF_INET)
        cidr_map_ipv4(out, &address->v4.sin_addr);
    else
        memcpy(out, &address->v6.sin6_addr, 16);
}

static bool find_own_end(int fd, struct rdzv_sockaddr *out)
{
    *out = (struct rdzv_sockaddr){.size = sizeof(out->v6)};
    return getsockname(fd, &out->any, &out->size) == 0;
}

bool peer_is_local(int fd, const struct rdzv_sockaddr *peer)
{
    static const struct cidr ipv4_loopback = {{[10] = 0xff, 0xff, 127}, 104};
    struct rdzv_sockaddr own;
    uint8_t peer_address[16];
    uint8_t own_address[16];

    peer_ip_address(peer, peer_address);
    if (cidr_contains(&ipv4_loopback, peer_address))
        return true;
    /* A process that connects to one of its host's addresses comes from that same address. */
    if (!find_own_end(fd, &own))
        return false;
    peer_ip_address(&own, own_address);
    return memcmp(own_address, peer_address, sizeof(own_address)) == 0;
}

static void copy_end(const struct rdzv_sockaddr *end, __be16 *port, __be32 address[4])
{
    if (end->any.sa_family == AF_INET) {
        *port = end->v4.sin_port;
        address[0] = end->v4.sin_addr.s_addr;
    } else {
        *port = end->v6.sin6_port;
        memcpy(address, &end->v6.sin6_addr, 16);
    }
}

int peer_open_diagnostics(void)
{
    return socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
}

/* The kernel answers within the send, so this does not block. */
static bool ask_kernel(int diagnostics, const struct inet_diag_req_v2 *question,
                       struct inet_diag_msg *out)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {{sizeof(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0}, *question};
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } answer;

    /* An answer that an earlier question left behind would be about somebody else. */
    while (recv(diagnostics, &answer, sizeof(answer), 0) > 0)
        continue;
    if (send(diagnostics, &request, sizeof(request), 0) != sizeof(request) ||
        recv(diagnostics, &answer, sizeof(answer), 0) != sizeof(answer) ||
        answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return false;
    *out = answer.body;
    return true;
}

bool peer_tcp_user(int diagnostics, int fd, const struct rdzv_sockaddr *peer, uid_t *out)
{
    struct inet_diag_req_v2 question = {
        .sdiag_family = (uint8_t)peer->any.sa_family,
        .sdiag_protocol = IPPROTO_TCP,
        .idiag_states = UINT32_MAX,
        .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE},
    };
    struct inet_diag_msg found;
    struct rdzv_sockaddr own;

    if (!find_own_end(fd, &own))
        return false;
    copy_end(peer, &question.id.idiag_sport, question.id.idiag_src);
    copy_end(&own, &question.id.idiag_dport, question.id.idiag_dst);
    /* A socket that has been closed is shown as root's, and a failed lookup may find a listener. */
    if (!ask_kernel(diagnostics, &question, &found) || found.idiag_state != TCP_ESTABLISHED ||
        found.idiag_inode == 0)
        return false;
    *out = found.idiag_uid;
    return true;
}
