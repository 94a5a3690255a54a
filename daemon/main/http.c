/* SPDX-License-Identifier: MIT */
/*
 * Serves HTTP with evhttp, and adds the limits that it lacks: on connections and their lifetime.
 *
 * evhttp does not report a connection's end, so each connection holds a slot until its deadline.
 * The slots form a ring in which the newest evicts the oldest, so idle peers cannot block a scrape.
 */
#include "daemon/main/http.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <stdlib.h>

#include "common/address.h"
#include "common/clock.h"
#include "common/error.h"
#include "daemon/main/metrics.h"

enum {
    BACKLOG = 128,
    ACCEPT_PAUSE_MS = 50
};

struct slot {
    struct bufferevent *stream; /* An extra reference, which keeps the socket open; or NULL. */
    struct timer deadline;
};

struct http {
    struct loop *loop;
    const struct standby *standby;
    struct evhttp *server;
    struct evconnlistener *listener; /* Owned by the server. */
    struct slot slots[HTTP_CONNECTIONS_MAX];
    size_t accepted;
};

static void resume_accepting(evutil_socket_t fd, short events, void *listener)
{
    (void)fd, (void)events;
    evconnlistener_enable(listener);
}

static void pause_accepting(struct evconnlistener *listener)
{
    const struct timeval pause = {.tv_usec = (suseconds_t)ACCEPT_PAUSE_MS * 1000};

    if (event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting,
                        listener, &pause) == 0)
        evconnlistener_disable(listener);
}

static void release(struct slot *slot)
{
    if (slot->stream)
        bufferevent_decref(slot->stream);
    slot->stream = NULL;
}

/* Fakes a timeout. If evhttp has finished with the stream, no callback is left to see it. */
static void evict(struct timer *timer)
{
    struct slot *slot = container_of(timer, struct slot, deadline);

    if (slot->stream)
        bufferevent_trigger_event(slot->stream, BEV_EVENT_READING | BEV_EVENT_TIMEOUT, 0);
    release(slot);
}

static struct bufferevent *on_connection(struct event_base *base, void *context)
{
    struct http *http = context;
    struct loop *loop = http->loop;
    struct slot *slot = &http->slots[http->accepted++ % ARRAY_SIZE(http->slots)];

    /* Rate limit: a flood takes little of the loop, and each connection outlives one pause. */
    if (http->accepted % (HTTP_CONNECTIONS_MAX / 2) == 0)
        pause_accepting(http->listener);
    evict(&slot->deadline);
    slot->stream = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    if (!slot->stream)
        return NULL;
    bufferevent_incref(slot->stream);
    /* Read past the limit, so that evhttp can see that a request is too large. */
    bufferevent_setwatermark(slot->stream, EV_READ, 0, 2 * (size_t)HTTP_REQUEST_MAX);
    loop_read_clock(loop);
    slot->deadline.fire = evict;
    timer_set(&loop->timers, &slot->deadline,
              rdzv_after(loop->core->now_ms, loop->settings->greeting_timeout_ms));
    return slot->stream;
}

static void send_text(struct evhttp_request *request, int code, const char *type,
                      struct rdzv_bytes text)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    bool wants_body = evhttp_request_get_command(request) != EVHTTP_REQ_HEAD;

    if (evhttp_add_header(headers, "Content-Type", type) != 0 ||
        evhttp_add_header(headers, "Connection", "close") != 0 ||
        (wants_body &&
         evbuffer_add(evhttp_request_get_output_buffer(request), text.data, text.size) != 0))
        evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
    else
        evhttp_send_reply(request, code, NULL, NULL);
}

static void on_metrics(struct evhttp_request *request, void *context)
{
    struct http *http = context;
    struct rdzv_buffer text = {0};

    loop_read_clock(http->loop);
    metrics_write(http->loop, http->standby, &text);
    if (text.failed)
        evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
    else
        send_text(request, HTTP_OK, METRICS_CONTENT_TYPE, rdzv_mem(text.data, text.size));
    rdzv_buffer_free(&text);
}

/* The loop that serves the jobs answers this too, so any answer shows that the loop is alive. */
static void on_health(struct evhttp_request *request, void *context)
{
    const struct http *http = context;

    if (storage_is_stalled(http->loop, http->standby))
        send_text(request, HTTP_SERVUNAVAIL, "text/plain", rdzv_str("stalled\n"));
    else
        send_text(request, HTTP_OK, "text/plain",
                  rdzv_str(http->loop->core->is_standby ? "standby\n" : "ok\n"));
}

static void on_other_path(struct evhttp_request *request, void *context)
{
    (void)context;
    send_text(request, HTTP_NOTFOUND, "text/plain", rdzv_str("try /metrics or /health\n"));
}

/* Backs off: without a free descriptor the connection stays queued, and a retry would spin. */
static void on_accept_error(struct evconnlistener *listener, void *context)
{
    (void)context;
    pause_accepting(listener);
}

static enum rdzv_status listen_on(struct http *http, struct rdzv_sockaddr *address)
{
    char name[RDZV_ADDRESS_TEXT_MAX];
    unsigned flags = LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE |
                     (address->any.sa_family == AF_INET6 ? LEV_OPT_BIND_IPV6ONLY : 0);

    rdzv_sockaddr_format(name, address);
    http->listener = evconnlistener_new_bind(http->loop->base, NULL, NULL, flags, BACKLOG,
                                             &address->any, (int)address->size);
    if (!http->listener)
        return rdzv_fail_errno("listen on %s for metrics", name);
    if (!evhttp_bind_listener(http->server, http->listener)) {
        evconnlistener_free(http->listener);
        return rdzv_fail_nomem("the metrics listener");
    }
    evconnlistener_set_error_cb(http->listener, on_accept_error);
    if (getsockname(evconnlistener_get_fd(http->listener), &address->any, &address->size) != 0)
        return rdzv_fail_errno("listen on %s for metrics", name);
    log_line(http->loop->logger, RDZV_LOG_INFO, "listening on %s for metrics",
             rdzv_sockaddr_format(name, address));
    return RDZV_OK;
}

static enum rdzv_status listen_on_first_usable(struct http *http, const char *text)
{
    struct rdzv_address address;
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    size_t count = 0;
    enum rdzv_status status = rdzv_address_parse(text, &address);

    if (status == RDZV_OK)
        status = rdzv_address_resolve(&address, resolved, &count);
    for (size_t i = 0; i < count; i++) {
        status = listen_on(http, &resolved[i]);
        if (status == RDZV_OK || (errno != EADDRNOTAVAIL && errno != EAFNOSUPPORT))
            break;
    }
    return status;
}

static enum rdzv_status make_server(struct http *http)
{
    http->server = evhttp_new(http->loop->base);
    if (!http->server || evhttp_set_cb(http->server, "/metrics", on_metrics, http) != 0 ||
        evhttp_set_cb(http->server, "/health", on_health, http) != 0)
        return rdzv_fail_nomem("the metrics listener");
    evhttp_set_gencb(http->server, on_other_path, NULL);
    evhttp_set_bevcb(http->server, on_connection, http);
    evhttp_set_allowed_methods(http->server, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(http->server, HTTP_REQUEST_MAX);
    evhttp_set_max_body_size(http->server, 0);
    return RDZV_OK;
}

enum rdzv_status http_open(struct loop *loop, const struct standby *standby, const char *address,
                           struct http **out)
{
    struct http *http = calloc(1, sizeof(*http));

    *out = NULL;
    if (!http)
        return rdzv_fail_nomem("the metrics listener");
    http->loop = loop;
    http->standby = standby;

    enum rdzv_status status = make_server(http);
    if (status == RDZV_OK)
        status = listen_on_first_usable(http, address);
    if (status == RDZV_OK)
        *out = http;
    else
        http_close(http);
    return status;
}

void http_close(struct http *http)
{
    if (!http)
        return;

    if (http->server)
        evhttp_free(http->server);
    for (size_t i = 0; i < ARRAY_SIZE(http->slots); i++) {
        timer_stop(&http->loop->timers, &http->slots[i].deadline);
        release(&http->slots[i]);
    }
    free(http);
}
