/* SPDX-License-Identifier: MIT */
/* Probes TCP ports, and turns the results into error messages. */
#include "collectives/fabric/probe.h"

#include <errno.h>
#include <poll.h>
#include <sys/resource.h>

#include "common/error.h"

enum {
    /* Opening an endpoint takes about this many descriptors, and releases them if it fails. */
    SPARE_DESCRIPTORS = 12
};

int rdzv_probe_start(struct rdzv_descriptor *probe, const struct rdzv_sockaddr *from,
                     const struct rdzv_sockaddr *to)
{
    struct rdzv_sockaddr source = *from;

    rdzv_sockaddr_set_port(&source, 0);
    if (!rdzv_descriptor_open_socket(probe, to->any.sa_family) ||
        bind(probe->fd, &source.any, source.size) != 0 ||
        connect(probe->fd, &to->any, to->size) != 0)
        return errno;
    return 0;
}

int rdzv_probe_wait(const struct rdzv_descriptor *probe, int timeout_ms)
{
    struct pollfd interest = {.fd = probe->fd, .events = POLLOUT};
    int error;
    socklen_t size = sizeof(error);

    if (poll(&interest, 1, timeout_ms) != 1)
        return EINPROGRESS;
    return getsockopt(probe->fd, SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
}

static enum rdzv_status out_of_descriptors(int rank)
{
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit); /* It cannot fail. */
    return rdzv_fail(RDZV_ERR_SYSTEM,
                     "rank %d has used up its %llu file descriptors: raise \"ulimit -n\", as a "
                     "communicator needs about 12, and one for each rank of another node",
                     rank, (unsigned long long)limit.rlim_cur);
}

enum rdzv_status rdzv_probe_explain(int error, int from, const struct rdzv_sockaddr *source, int to,
                                    const struct rdzv_sockaddr *destination)
{
    char here[RDZV_ADDRESS_TEXT_MAX], there[RDZV_ADDRESS_TEXT_MAX];
    bool has_route = error != ENETUNREACH && error != EINVAL;

    if (error == EMFILE)
        return out_of_descriptors(from);
    errno = error;
    rdzv_set_errmsg_errno("rank %d (%s) cannot connect with rank %d (%s)", from,
                          rdzv_sockaddr_format(here, source), to,
                          rdzv_sockaddr_format(there, destination));
    return rdzv_fail(RDZV_ERR_NETWORK, "%s: %s, or choose another interface with FI_TCP_IFACE",
                     rdzv_errmsg(),
                     has_route ? "let the firewall pass any port, or the range from "
                                 "FI_TCP_PORT_LOW_RANGE to FI_TCP_PORT_HIGH_RANGE"
                               : "add a route between the nodes");
}

enum rdzv_status rdzv_check_descriptors(int rank)
{
    struct rdzv_descriptor spares[SPARE_DESCRIPTORS];
    size_t count = 0;

    while (count < ARRAY_SIZE(spares) && rdzv_descriptor_open_eventfd(&spares[count]))
        count++;

    bool used_up = count < ARRAY_SIZE(spares) && errno == EMFILE;
    while (count > 0)
        rdzv_descriptor_close(&spares[--count]);
    return used_up ? out_of_descriptors(rank) : RDZV_OK;
}
