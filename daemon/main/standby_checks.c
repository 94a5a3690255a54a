/* SPDX-License-Identifier: MIT */
/* A standby must not listen, so its addresses are checked without that. */
#include "daemon/main/standby_checks.h"

#include <errno.h>
#include <unistd.h>

#include "common/error.h"
#include "daemon/net/listener.h"

enum rdzv_status standby_check_settings(const struct settings *settings)
{
    if (!settings->state_dir)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "standby needs state-dir: a folder that both head nodes share");
    if (settings->sync != SYNC_ALWAYS)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "standby needs sync = always: with any other, a takeover would lose "
                         "writes that were answered");
    return RDZV_OK;
}

/** A TCP address of listen or torch-listen. */
struct tcp_listener {
    const char *text;
    struct rdzv_sockaddr addresses[RDZV_RESOLVED_MAX];
    size_t count; /* 0 for a Unix socket, and for a name that may yet resolve by the takeover. */
};

/* Goes through both settings. Returns false once @p index is past them. */
static bool get_listener(const struct settings *settings, size_t index, struct tcp_listener *out)
{
    size_t native = settings->listen.count;
    struct rdzv_address address;

    if (index >= native + settings->torch_listen.count)
        return false;
    out->text = index < native ? settings->listen.items[index]
                               : settings->torch_listen.items[index - native];
    if (rdzv_address_parse(out->text, &address) != RDZV_OK || address.is_unix ||
        rdzv_address_resolve(&address, out->addresses, &out->count) != RDZV_OK)
        out->count = 0;
    return true;
}

static bool can_be_bound(const struct tcp_listener *listener)
{
    for (size_t i = 0; i < listener->count; i++) {
        if (rdzv_sockaddr_can_bind(&listener->addresses[i]))
            return true;
    }
    return listener->count == 0;
}

static bool overlap(const struct tcp_listener *first, const struct tcp_listener *second)
{
    for (size_t i = 0; i < first->count * second->count; i++) {
        const struct rdzv_sockaddr *a = &first->addresses[i / second->count];
        const struct rdzv_sockaddr *b = &second->addresses[i % second->count];

        if (a->any.sa_family == b->any.sa_family && rdzv_sockaddr_port(a) != 0 &&
            rdzv_sockaddr_port(a) == rdzv_sockaddr_port(b) &&
            (rdzv_sockaddr_is_wildcard(a) || rdzv_sockaddr_is_wildcard(b) ||
             rdzv_sockaddr_equal(a, b)))
            return true;
    }
    return false;
}

enum rdzv_status standby_check_listeners(const struct settings *settings)
{
    enum rdzv_status status = credentials_check_settings(settings);
    struct tcp_listener each, earlier;

    for (size_t i = 0; status == RDZV_OK && get_listener(settings, i, &each); i++) {
        if (!can_be_bound(&each))
            return rdzv_fail(RDZV_ERR_INVALID,
                             "listen: %s is not this machine's, so a takeover would fail: give "
                             "this node's own address, or 0.0.0.0",
                             each.text);
        for (size_t j = 0; j < i && get_listener(settings, j, &earlier); j++) {
            if (overlap(&earlier, &each))
                return rdzv_fail(RDZV_ERR_INVALID,
                                 "listen: %s and %s overlap, so a takeover would fail: remove one",
                                 earlier.text, each.text);
        }
    }
    return status;
}

/* With SO_REUSEADDR, a bind conflicts only with a listener, and keeps nobody else from binding. */
static bool is_taken(const struct rdzv_sockaddr *address)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return false;

    bool is_in_use = !listener_bind(fd, address) && errno == EADDRINUSE;
    close(fd);
    return is_in_use;
}

void standby_warn_of_taken_ports(const struct settings *settings, const struct logger *logger)
{
    struct tcp_listener each;

    for (size_t i = 0; get_listener(settings, i, &each); i++) {
        if (each.count > 0 && is_taken(each.addresses))
            log_line(logger, RDZV_LOG_WARNING,
                     "%s is in use: unless the active daemon has it, a takeover will fail",
                     each.text);
    }
}

static uint16_t first_tcp_port(const struct text_list *addresses)
{
    struct rdzv_address address;

    for (size_t i = 0; i < addresses->count; i++) {
        if (rdzv_address_parse(addresses->items[i], &address) == RDZV_OK && !address.is_unix)
            return address.port;
    }
    return RDZV_DEFAULT_PORT;
}

void standby_list_others(const struct loop *loop, struct rdzv_endpoint *out)
{
    const struct settings *settings = loop->settings;
    const struct listener *inherited;

    /* A lone address may be a load balancer's, which always listens. */
    if (!settings->advertise ||
        rdzv_endpoint_parse_with_port(settings->advertise, first_tcp_port(&settings->listen),
                                      out) != RDZV_OK ||
        out->count == 1)
        out->count = 0;
    /* So does systemd, on both nodes, if the socket unit has the port. */
    TAILQ_FOREACH (inherited, &loop->listeners, in_loop) {
        if (inherited->bound.any.sa_family != AF_UNIX)
            out->count = 0;
    }
}
