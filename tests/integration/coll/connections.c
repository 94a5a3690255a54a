/* SPDX-License-Identifier: MIT */
/* Finds the connections that libfabric has made, among a rank's descriptors. */
#include <netinet/in.h>
#include <stdlib.h>

#include "tests/integration/coll/host.h"

enum {
    DESCRIPTORS_MAX = 256
};

int list_connections(struct connection list[CONNECTIONS_MAX])
{
    const char *endpoint = getenv("RDZV_ENDPOINT");
    int count = 0;

    expect(endpoint && strrchr(endpoint, ':'));

    long daemon_port = strtol(strrchr(endpoint, ':') + 1, NULL, 10);
    for (int fd = 0; fd < DESCRIPTORS_MAX && count < CONNECTIONS_MAX; fd++) {
        struct sockaddr_in own = {0}, peer = {0};

        if (getsockname(fd, &own, &(socklen_t){sizeof(own)}) == 0 && own.sin_family == AF_INET &&
            getpeername(fd, &peer, &(socklen_t){sizeof(peer)}) == 0 &&
            ntohs(peer.sin_port) != daemon_port)
            list[count++] = (struct connection){fd, ntohs(own.sin_port), ntohs(peer.sin_port)};
    }
    return count;
}
