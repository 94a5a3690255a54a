/* SPDX-License-Identifier: MIT */
/* libevent binds and accepts. Accepted sockets inherit the listener's options. */
#include "relay/listener.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "common/error.h"
#include "common/socket_file.h"
#include "relay/events.h"
#include "relay/report.h"

enum {
    ACCEPT_PAUSE_MS = 100
};

static void on_connection(struct evconnlistener *acceptor, evutil_socket_t fd,
                          struct sockaddr *address, int size, void *context)
{
    const struct listener *listener = context;
    struct peer peer = {.fd = fd, .address.size = MIN((size_t)size, sizeof(peer.address.local))};

    (void)acceptor;
    memcpy(&peer.address.any, address, peer.address.size);
    listener->on_accept(listener->context, &peer);
}

/* The connection stays in the accept queue, so retrying at once would spin. */
static void on_error(struct evconnlistener *acceptor, void *context)
{
    const struct listener *listener = context;

    report("accept: %s; new connections wait%s", strerror(errno),
           errno == EMFILE ? ". Raise the hard limit on open files (ulimit -Hn)" : "");
    if (timer_start(listener->resume_timer, rdzv_now_ms() + ACCEPT_PAUSE_MS))
        evconnlistener_disable(acceptor);
}

static void on_resume_timer(evutil_socket_t fd, short what, void *context)
{
    const struct listener *listener = context;

    (void)fd, (void)what;
    if (evconnlistener_enable(listener->acceptor) != 0)
        on_error(listener->acceptor, context);
}

enum rdzv_status listener_start(struct listener *listener, struct event_base *base,
                                const struct rdzv_address *address, accept_fn *on_accept,
                                void *context)
{
    const unsigned flags = LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE;
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    char name[RDZV_ADDRESS_TEXT_MAX];
    size_t count;

    *listener = (struct listener){.on_accept = on_accept, .context = context};
    rdzv_address_format(name, address);

    enum rdzv_status status = rdzv_address_resolve(address, resolved, &count);
    if (status != RDZV_OK)
        return status;
    listener->resume_timer = evtimer_new(base, on_resume_timer, listener);
    if (!listener->resume_timer)
        return rdzv_fail_nomem("a listener");
    rdzv_socket_file_remove_stale(resolved);
    /* The kernel lowers the backlog to its own maximum. */
    listener->acceptor = evconnlistener_new_bind(base, on_connection, listener, flags, INT_MAX,
                                                 &resolved->any, (int)resolved->size);
    if (!listener->acceptor)
        return rdzv_fail_errno("listen on %s", name);
    evconnlistener_set_error_cb(listener->acceptor, on_error);

    int fd = evconnlistener_get_fd(listener->acceptor);
    listener->bound.size = sizeof(listener->bound.local);
    if (getsockname(fd, &listener->bound.any, &listener->bound.size) != 0 ||
        (!address->is_unix && (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) ||
                               !peer_keep_alive(fd))))
        return rdzv_fail_errno("set up the listener on %s", name);
    return RDZV_OK;
}

void listener_stop(struct listener *listener)
{
    if (rdzv_socket_file(&listener->bound))
        unlink(rdzv_socket_file(&listener->bound));
    if (listener->acceptor)
        evconnlistener_free(listener->acceptor);
    event_release(listener->resume_timer);
    *listener = (struct listener){0};
}
