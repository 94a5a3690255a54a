/* SPDX-License-Identifier: MIT */
/*
 * The relay is a client of the daemon with no job and no state. Being a client gives it fencing: a
 * new link makes the daemon drop the old one, without taking that for the death of the node.
 */
#include "relay/upstream.h"

#include <stdio.h>
#include <unistd.h>

#include "client/pending.h"
#include "common/clock.h"
#include "common/io.h"
#include "relay/events.h"

enum {
    OUTPUT_HIGH_WATER = 1024 * 1024
};

static void close_link(struct watched_link *watched)
{
    if (watched->link)
        event_del(watched->event);
    rdzv_link_close(watched->link);
    watched->link = NULL;
}

static void lose_link(struct upstream *upstream)
{
    if (!upstream->current.link)
        return;
    close_link(&upstream->current);
    upstream->handler->on_lost(upstream);
}

static void fail_attempt(struct upstream *upstream, enum rdzv_status status)
{
    const struct rdzv_link *link = upstream->candidate.link;
    bool was_dropped =
        link && link->transport.connected && rdzv_now_ms() < upstream->candidate_due_at;

    upstream->failure.status = status;
    upstream->failure.error_number = rdzv_thread_errno();
    snprintf(upstream->failure.message, sizeof(upstream->failure.message), "%s", rdzv_errmsg());
    close_link(&upstream->candidate);
    if (rdzv_dialer_failed(&upstream->dialer, was_dropped) || status != RDZV_ERR_UNREACHABLE)
        upstream->handler->on_dial_failure(upstream);
}

/* @p status is the result of the read. */
static void receive_frames(struct upstream *upstream, enum rdzv_status status)
{
    struct rdzv_link *link = upstream->current.link;
    const struct rdzv_wire_reply *frame;

    while (status == RDZV_OK && (status = rdzv_link_next(link, &frame)) == RDZV_OK && frame) {
        /* A body that did not fit in memory would leave a gap in its stream. */
        if (link->body.failed)
            status = RDZV_ERR_NOMEM;
        else
            upstream->handler->on_frame(upstream, frame);
    }
    if (status != RDZV_OK) {
        lose_link(upstream);
    } else if (upstream->is_suspect && link->asked_at == RDZV_NEVER && !upstream->candidate.link) {
        upstream->is_suspect = false;
        upstream->handler->on_usable(upstream, false);
    }
}

static void accept_welcome(struct upstream *upstream, const struct rdzv_welcome *welcome)
{
    lose_link(upstream);
    event_del(upstream->candidate.event);
    upstream->current.link = upstream->candidate.link;
    upstream->current.link->welcomed = true;
    upstream->candidate.link = NULL;
    upstream->is_suspect = false;
    upstream->peer_timeout_ms = welcome->peer_timeout_ms;
    rdzv_dialer_reset(&upstream->dialer);
    upstream->handler->on_usable(upstream, true);
    receive_frames(upstream, RDZV_OK);
}

static enum rdzv_status read_welcome(struct upstream *upstream, const struct rdzv_wire_reply *reply,
                                     struct rdzv_welcome *out)
{
    struct rdzv_failure failure;

    if (reply->status != RDZV_OK) {
        rdzv_failure_from_reply(&failure, reply);
        return rdzv_fail(failure.status, "%s", failure.message);
    }
    if (reply->kind != RDZV_REPLY_ANSWER || !rdzv_welcome_decode(reply->body, out))
        return rdzv_fail(RDZV_ERR_PROTOCOL, "not an rdzv daemon: it sent no welcome");
    return rdzv_transport_check_user(&upstream->candidate.link->transport, &upstream->security);
}

static void advance_candidate(struct upstream *upstream, short events, uint64_t now)
{
    struct rdzv_link *link = upstream->candidate.link;
    const struct rdzv_wire_reply *reply = NULL;
    struct rdzv_welcome welcome = {0};

    if (!link->transport.connected)
        upstream->candidate_due_at = now + RDZV_WELCOME_TIMEOUT_MS;

    enum rdzv_status status = rdzv_link_read(link, events, now);
    if (status == RDZV_OK)
        status = rdzv_link_next(link, &reply);
    if (status == RDZV_OK && reply)
        status = read_welcome(upstream, reply, &welcome);
    if (status != RDZV_OK)
        fail_attempt(upstream, status);
    else if (reply)
        accept_welcome(upstream, &welcome);
    else
        rdzv_link_flush(link, now);
}

static void on_io(evutil_socket_t fd, short what, void *context)
{
    struct upstream *upstream = context;
    struct rdzv_link *link = upstream->current.link;
    short events = what & EV_READ ? POLLIN : POLLOUT;

    if (link && link->transport.socket.fd == fd)
        receive_frames(upstream, rdzv_link_read(link, events, rdzv_now_ms()));
    else
        advance_candidate(upstream, events, rdzv_now_ms());
}

/* An instance of 0 lets a daemon that has forgotten the relay take it for a new one. */
static enum rdzv_status open_candidate(struct upstream *upstream,
                                       const struct rdzv_sockaddr *address, uint64_t now)
{
    const struct rdzv_wire_request hello = {
        .op = RDZV_OP_HELLO,
        .flags = RDZV_FLAG_RELAY,
        .hello.client_id = {upstream->client_id, sizeof(upstream->client_id)},
        .hello.connection = ++upstream->attempts,
        .hello.peer_timeout_ms = upstream->config->peer_timeout_ms,
        .hello.host = rdzv_str(upstream->config->host),
        .hello.pid = (uint32_t)getpid(),
    };

    upstream->candidate_due_at = now + rdzv_dialer_timeout_ms(&upstream->dialer);
    return rdzv_link_open(address, &upstream->security, &hello, &upstream->candidate.link);
}

/* Make before break, as in librdzv: closing a silent link would start its ranks' resume grace. */
static uint64_t keep_connected(struct upstream *upstream, uint64_t now)
{
    const struct rdzv_sockaddr *address;

    if (upstream->candidate.link && now < upstream->candidate_due_at)
        return upstream->candidate_due_at;
    if (upstream->candidate.link)
        fail_attempt(upstream, rdzv_link_fail_overdue(upstream->candidate.link));
    if (upstream_is_usable(upstream))
        return RDZV_NEVER;
    if (!upstream->current.link && !upstream->handler->is_wanted(upstream)) {
        rdzv_dialer_reset(&upstream->dialer);
        return RDZV_NEVER;
    }

    enum rdzv_status status = rdzv_dialer_next(&upstream->dialer, now, &address);
    if (address)
        status = open_candidate(upstream, address, now);
    if (status != RDZV_OK)
        fail_attempt(upstream, status == RDZV_ERR_NETWORK ? status : RDZV_ERR_UNREACHABLE);
    return upstream->candidate.link ? upstream->candidate_due_at : upstream->dialer.due_at;
}

/* Any bytes are a sign of life, so the relay's heartbeat comes later than its ranks' would. */
static uint64_t keep_alive(struct upstream *upstream, uint64_t now)
{
    struct rdzv_link *link = upstream->current.link;
    uint64_t interval = MIN(upstream->peer_timeout_ms / 6, RDZV_HEARTBEAT_MAX_MS) * 3 / 2;

    if (!link)
        return RDZV_NEVER;

    uint64_t due_at = MAX(MIN(link->sent_at, link->heard_at), upstream->heartbeat_at) + interval;
    if (now >= due_at) {
        upstream_send(upstream, &(struct rdzv_wire_request){.op = RDZV_OP_HEARTBEAT}, 0);
        upstream->heartbeat_at = now;
        link->asked_at = MIN(link->asked_at, now);
        due_at = now + interval;
    }

    uint64_t silent_at = rdzv_link_silent_at(link, upstream->peer_timeout_ms);
    upstream->is_suspect |= now >= silent_at;
    return upstream->is_suspect ? due_at : MIN(due_at, silent_at);
}

static void flush(struct upstream *upstream, uint64_t now)
{
    bool had_room = upstream_has_room(upstream);

    if (!upstream->current.link || rdzv_link_flush(upstream->current.link, now))
        upstream->flush_at = RDZV_NEVER;
    if (!had_room && upstream_has_room(upstream))
        upstream->handler->on_room(upstream);
}

static bool watch(struct upstream *upstream, struct watched_link *watched, bool may_write)
{
    struct pollfd interest = rdzv_link_interest(watched->link);
    short events = EV_PERSIST | EV_READ | (may_write && (interest.events & POLLOUT) ? EV_WRITE : 0);

    if (!watched->link ||
        event_pending(watched->event, EV_READ | EV_WRITE, NULL) == (events & (EV_READ | EV_WRITE)))
        return true;
    return event_del(watched->event) == 0 &&
           event_assign(watched->event, upstream->base, interest.fd, events, on_io, upstream) ==
               0 &&
           event_add(watched->event, NULL) == 0;
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    ((struct upstream *)context)->timer_at = RDZV_NEVER;
}

enum rdzv_status upstream_take_turn(struct upstream *upstream)
{
    uint64_t now = rdzv_now_ms();
    uint64_t heartbeat_at = keep_alive(upstream, now);
    uint64_t connection_at = keep_connected(upstream, now);

    if (now >= upstream->flush_at)
        flush(upstream, now);

    /* If the flush is overdue, the socket is full. */
    bool is_full = now >= upstream->flush_at;
    uint64_t due_at =
        MIN(MIN(heartbeat_at, connection_at), is_full ? RDZV_NEVER : upstream->flush_at);
    if (!watch(upstream, &upstream->current, is_full) ||
        !watch(upstream, &upstream->candidate, true) ||
        (due_at < upstream->timer_at && !timer_start(upstream->timer, due_at)))
        return rdzv_fail_errno("watch the connection to the daemon");
    upstream->timer_at = MIN(upstream->timer_at, due_at);
    return RDZV_OK;
}

void upstream_suspect(struct upstream *upstream, uint64_t silent_ms)
{
    struct rdzv_link *link = upstream->current.link;
    uint64_t now = rdzv_now_ms();

    if (link && silent_ms > 0 && now - link->heard_at >= silent_ms / 2) {
        upstream->is_suspect = true;
        link->asked_at = MIN(link->asked_at, now);
    }
}

bool upstream_has_room(const struct upstream *upstream)
{
    return upstream->current.link && upstream->current.link->output.size < OUTPUT_HIGH_WATER;
}

void upstream_send(struct upstream *upstream, const struct rdzv_wire_request *frame,
                   uint64_t delay_ms)
{
    if (!upstream->current.link)
        return;
    rdzv_link_queue(upstream->current.link, frame);
    upstream->flush_at = MIN(upstream->flush_at, delay_ms ? rdzv_now_ms() + delay_ms : 0);
}

enum rdzv_status upstream_init(struct upstream *upstream, struct event_base *base,
                               const struct rdzv_client_config *config,
                               const struct upstream_handler *handler)
{
    *upstream = (struct upstream){
        .handler = handler,
        .config = config,
        .base = base,
        .dialer.endpoint = config->address,
        .current.event = event_new(base, -1, 0, on_io, upstream),
        .candidate.event = event_new(base, -1, 0, on_io, upstream),
        .timer = evtimer_new(base, on_timer, upstream),
        .flush_at = RDZV_NEVER,
        .timer_at = RDZV_NEVER,
    };
    if (!upstream->current.event || !upstream->candidate.event || !upstream->timer)
        return rdzv_fail_nomem("the connection to the daemon");
    if (!rdzv_random_bytes(upstream->client_id, sizeof(upstream->client_id)))
        return rdzv_fail_errno("draw the relay's random ID");
    return rdzv_security_init(&upstream->security, &config->token);
}

void upstream_finish(struct upstream *upstream)
{
    upstream_send(upstream, &(struct rdzv_wire_request){.op = RDZV_OP_BYE}, 0);
    if (upstream->current.link)
        rdzv_link_flush(upstream->current.link, rdzv_now_ms());
    close_link(&upstream->current);
    close_link(&upstream->candidate);
    event_release(upstream->current.event);
    event_release(upstream->candidate.event);
    event_release(upstream->timer);
    rdzv_dialer_release(&upstream->dialer);
    rdzv_tls_context_free(upstream->security.context);
}
