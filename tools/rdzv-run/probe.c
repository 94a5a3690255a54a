/* SPDX-License-Identifier: MIT */
/* Speaks the first two requests of PyTorch's client. */
#include "tools/rdzv-run/probe.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/torch_wire.h"
#include "common/units.h"

/* A port may take 3 seconds to find out who connects, and all nodes come at once. */
enum {
    PROBE_TIMEOUT_MS = 15000
};

/* The greeting, and PING with a nonce, which comes back. */
#define NONCE "rdzv"
static const char greeting_and_ping[] = TORCH_GREETING "\x0d" NONCE;

static enum rdzv_status await(int fd, short event, uint64_t deadline_ms)
{
    struct pollfd ready = {.fd = fd, .events = event};
    int count;

    while ((count = poll(&ready, 1, rdzv_poll_timeout(deadline_ms))) < 0 && errno == EINTR)
        continue;
    if (count == 0)
        return rdzv_fail(RDZV_ERR_TIMEOUT, "no answer within %s, as behind a firewall",
                         RDZV_DURATION(PROBE_TIMEOUT_MS));
    return count > 0 ? RDZV_OK : rdzv_fail_errno("wait");
}

static enum rdzv_status read_nonce(int fd, uint64_t deadline_ms)
{
    char echo[sizeof(NONCE) - 1];

    for (size_t size = 0; size < sizeof(echo);) {
        enum rdzv_status status = await(fd, POLLIN, deadline_ms);

        if (status != RDZV_OK)
            return status;

        ssize_t count = recv(fd, echo + size, sizeof(echo) - size, 0);
        if (count <= 0)
            return rdzv_fail(RDZV_ERR_DENIED,
                             "it closed the connection, as it does behind address translation");
        size += (size_t)count;
    }
    if (memcmp(echo, NONCE, sizeof(echo)) != 0)
        return rdzv_fail(RDZV_ERR_PROTOCOL, "another program answered");
    return RDZV_OK;
}

static enum rdzv_status ping(int fd, const struct rdzv_sockaddr *to)
{
    uint64_t deadline_ms = rdzv_after(rdzv_now_ms(), PROBE_TIMEOUT_MS);

    if (connect(fd, &to->any, to->size) != 0 && errno != EINPROGRESS)
        return rdzv_fail_errno("connect");

    enum rdzv_status status = await(fd, POLLOUT, deadline_ms);
    if (status != RDZV_OK)
        return status;
    /* The first send returns the error of a connection that failed. */
    if (send(fd, greeting_and_ping, sizeof(greeting_and_ping) - 1, MSG_NOSIGNAL) < 0)
        return rdzv_fail_errno("connect");
    return read_nonce(fd, deadline_ms);
}

enum rdzv_status probe_torch_port(const struct rdzv_address *port)
{
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    size_t count;
    enum rdzv_status status = rdzv_address_resolve(port, resolved, &count);

    if (status != RDZV_OK)
        return status;

    int fd = socket(resolved->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return rdzv_fail_errno("open a socket");
    status = ping(fd, resolved);
    close(fd);
    return status;
}
