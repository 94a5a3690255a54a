/* SPDX-License-Identifier: MIT */
/* Allocates the numbers of PyTorch ports, and chooses the addresses on which they listen. */
#include "daemon/net/torch_ports.h"

#include <errno.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/units.h"

enum {
    EPHEMERAL_TRIES_MAX = 64
};

struct port *port_new(struct job *job, uint16_t number)
{
    struct port *port = calloc(1, sizeof(*port));

    if (port) {
        port->job = job;
        port->number = number;
    }
    return port;
}

void port_free(struct port *port)
{
    struct listener *next;

    if (!port)
        return;

    for (struct listener *each = LIST_FIRST(&port->listeners); each; each = next) {
        next = LIST_NEXT(each, in_port);
        listener_close(each);
    }
    free(port);
}

static bool is_listening_on(const struct port *port, const struct rdzv_sockaddr *address)
{
    const struct listener *listener;

    LIST_FOREACH (listener, &port->listeners, in_port) {
        if (listener->bound.size == address->size &&
            memcmp(&listener->bound.any, &address->any, address->size) == 0)
            return true;
    }
    return false;
}

/* On one port, a wildcard listener conflicts with every other address of its family. */
static bool needs_own_listener(const struct loop *loop, const struct rdzv_sockaddr *address)
{
    const struct listener *other;

    if (address->any.sa_family == AF_UNIX)
        return false;
    TAILQ_FOREACH (other, &loop->listeners, in_loop) {
        if (other->bound.any.sa_family == address->any.sa_family &&
            rdzv_sockaddr_is_wildcard(&other->bound))
            return rdzv_sockaddr_is_wildcard(address);
    }
    return true;
}

/* Listens on @p address with the port's number. If that number is 0, the kernel chooses it. */
static enum rdzv_status listen_beside(struct loop *loop, struct port *port,
                                      struct rdzv_sockaddr address)
{
    rdzv_sockaddr_set_port(&address, port->number);
    if (is_listening_on(port, &address))
        return RDZV_OK;

    enum rdzv_status status = listener_open(loop, &address, port);
    if (status == RDZV_OK)
        port->number = rdzv_sockaddr_port(&LIST_FIRST(&port->listeners)->bound);
    return status;
}

/* Listens on the native listeners' IP addresses, or else on loopback. A failure keeps errno. */
static enum rdzv_status try_number(struct loop *loop, struct job *job, uint16_t number)
{
    const struct rdzv_sockaddr loopback = {
        .size = sizeof(loopback.v4),
        .v4 = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)},
    };
    struct port *port = port_new(job, number);
    const struct listener *native;
    enum rdzv_status status = RDZV_OK;

    if (!port)
        return rdzv_fail_nomem("a port in the daemon");
    TAILQ_FOREACH (native, &loop->listeners, in_loop) {
        if (status == RDZV_OK && needs_own_listener(loop, &native->bound))
            status = listen_beside(loop, port, native->bound);
    }
    if (status == RDZV_OK && LIST_EMPTY(&port->listeners))
        status = listen_beside(loop, port, loopback);
    if (status == RDZV_OK) {
        job->host_port = port;
    } else {
        int error = errno;

        port_free(port);
        errno = error;
    }
    return status;
}

/* A client of the port's last job may still be retrying its connect. */
static bool is_resting(const struct loop *loop, uint16_t number)
{
    return loop->port_free_from_ms[number] > loop->core->now_ms;
}

static enum rdzv_status open_ephemeral(struct loop *loop, struct job *job)
{
    for (int i = 0; i < EPHEMERAL_TRIES_MAX; i++) {
        enum rdzv_status status = try_number(loop, job, 0);

        if (status != RDZV_OK && errno != EADDRINUSE)
            return status;
        if (status == RDZV_OK && !is_resting(loop, job->host_port->number))
            return RDZV_OK;
        if (status == RDZV_OK)
            port_close(&loop->host, job);
    }
    return rdzv_fail(RDZV_ERR_LIMIT, "the kernel offers no port that is free and has rested");
}

static enum rdzv_status open_in_range(struct loop *loop, struct job *job, struct port_range range)
{
    for (int left = range.last - range.first; left >= 0; left--) {
        uint16_t number = loop->last_port >= range.first && loop->last_port < range.last
                              ? loop->last_port + 1
                              : range.first;

        loop->last_port = number;
        if (is_resting(loop, number))
            continue;

        enum rdzv_status status = try_number(loop, job, number);
        if (status == RDZV_OK || errno != EADDRINUSE)
            return status;
    }
    return rdzv_fail(RDZV_ERR_LIMIT,
                     "every port of torch-ports, %u-%u, is in use or resting for %s: destroy jobs "
                     "that have ended, or widen the range",
                     range.first, range.last, RDZV_DURATION(loop->settings->torch_port_rest_ms));
}

enum rdzv_status port_open(struct core_host *host, struct job *job, uint16_t *number)
{
    struct loop *loop = loop_of(host);
    struct port_range range = loop->settings->torch_ports;
    enum rdzv_status status =
        range.first ? open_in_range(loop, job, range) : open_ephemeral(loop, job);

    if (status != RDZV_OK)
        return status;
    *number = job->host_port->number;
    log_line(loop->logger, RDZV_LOG_INFO, "job %s: PyTorch port %u", job->name, *number);
    return RDZV_OK;
}

enum rdzv_status port_reopen(struct loop *loop, struct job *job)
{
    return try_number(loop, job, job->torch_port);
}

void port_close(struct core_host *host, struct job *job)
{
    struct loop *loop = loop_of(host);
    /* While a journal is replayed, a job has only the number. */
    uint16_t number = job->host_port ? job->host_port->number : job->torch_port;

    loop->port_free_from_ms[number] =
        rdzv_after(loop->core->now_ms, loop->settings->torch_port_rest_ms);
    loop->port_last_owner[number] = job_port_holder(job);
    port_free(job->host_port);
    job->host_port = NULL;
}

size_t ports_count_resting(struct core_host *host, uint32_t holder)
{
    const struct loop *loop = loop_of(host);
    size_t count = 0;

    for (uint32_t number = 1; number <= UINT16_MAX; number++)
        count += loop->port_last_owner[number] == holder && is_resting(loop, (uint16_t)number);
    return count;
}

enum rdzv_status ports_open_fixed(struct loop *loop)
{
    const struct text_list *addresses = &loop->settings->torch_listen;
    enum rdzv_status status = RDZV_OK;

    for (size_t i = 0; status == RDZV_OK && i < addresses->count; i++)
        status = listeners_open(loop, addresses->items[i], loop->fixed_port);
    return status;
}

/* Without an allow-list only this host may connect, so a wildcard is given out as loopback. */
static void choose_address(const struct loop *loop, const struct port *port, bool has_sources,
                           struct rdzv_address *out)
{
    const struct listener *oldest = LIST_FIRST(&port->listeners);

    while (LIST_NEXT(oldest, in_port))
        oldest = LIST_NEXT(oldest, in_port);
    if (has_sources) {
        listener_advertise(loop, oldest, out);
        return;
    }
    rdzv_address_from_sockaddr(&oldest->bound, out);
    if (strcmp(out->host, "0.0.0.0") == 0)
        memcpy(out->host, "127.0.0.1", sizeof("127.0.0.1"));
    else if (strcmp(out->host, "::") == 0)
        memcpy(out->host, "::1", sizeof("::1"));
}

/* For a port that is not open: during a replay, or if another program has taken its number. */
static void guess_address(const struct loop *loop, const struct job *job, struct rdzv_address *out)
{
    bool has_sources = blob_bytes(job->torch_sources).size > 0;

    if (has_sources && loop->advertised_host[0])
        memcpy(out->host, loop->advertised_host, sizeof(out->host));
    else if (!has_sources || rdzv_address_parse(loop->endpoint, out) != RDZV_OK || out->is_unix)
        *out = (struct rdzv_address){.host = "127.0.0.1"};
    out->port = job->torch_port;
}

bool port_describe(const struct loop *loop, const struct job *job, json_t *variables)
{
    struct rdzv_address address;

    if (job->host_port)
        choose_address(loop, job->host_port, blob_bytes(job->torch_sources).size > 0, &address);
    else if (job_is_default(job) && !LIST_EMPTY(&loop->fixed_port->listeners))
        choose_address(loop, loop->fixed_port, loop->settings->torch_allow.count > 0, &address);
    else if (!job->torch_port)
        return true;
    else
        guess_address(loop, job, &address);
    return json_object_set_new(variables, "MASTER_ADDR", json_string(address.host)) == 0 &&
           json_object_set_new(variables, "MASTER_PORT", json_sprintf("%u", address.port)) == 0 &&
           json_object_set_new(variables, "TORCHELASTIC_USE_AGENT_STORE", json_string("True")) ==
               0 &&
           json_object_set_new(variables, "DCP_USE_PREFIX_STORE", json_string("1")) == 0;
}
