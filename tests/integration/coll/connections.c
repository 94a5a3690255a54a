/* SPDX-License-Identifier: MIT */
/* Finds the connections of libfabric and of librdzv, among a rank's descriptors. */
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>

#include "tests/integration/coll/host.h"

enum {
    DESCRIPTORS_MAX = 256
};

static int list_by_peer(struct connection list[CONNECTIONS_MAX], bool to_the_daemon)
{
    const char *endpoint = getenv("RDZV_ENDPOINT");
    int count = 0;

    expect(endpoint && strrchr(endpoint, ':'));

    long daemon_port = strtol(strrchr(endpoint, ':') + 1, NULL, 10);
    for (int fd = 0; fd < DESCRIPTORS_MAX && count < CONNECTIONS_MAX; fd++) {
        struct sockaddr_in own = {0}, peer = {0};

        if (getsockname(fd, &own, &(socklen_t){sizeof(own)}) == 0 && own.sin_family == AF_INET &&
            getpeername(fd, &peer, &(socklen_t){sizeof(peer)}) == 0 &&
            (ntohs(peer.sin_port) == daemon_port) == to_the_daemon)
            list[count++] = (struct connection){fd, ntohs(own.sin_port), ntohs(peer.sin_port)};
    }
    return count;
}

int list_connections(struct connection list[CONNECTIONS_MAX])
{
    return list_by_peer(list, false);
}

uint64_t bytes_from_the_daemon(void)
{
    struct connection list[CONNECTIONS_MAX];
    struct tcp_info info = {0};

    expect(list_by_peer(list, true) == 1);
    expect(getsockopt(list[0].fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) == 0);
    return info.tcpi_bytes_received;
}
