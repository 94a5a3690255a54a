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

static struct event *event_of(struct upstream *upstream, const struct rdzv_candidate *candidate)
{
    return upstream->candidate_events[candidate - upstream->connector.candidates];
}

static void lose_link(struct upstream *upstream)
{
    if (!upstream->link)
        return;
    event_del(upstream->link_event);
    rdzv_link_close(upstream->link);
    upstream->link = NULL;
    upstream->handler->on_lost(upstream);
}

static void fail_attempt(struct upstream *upstream, struct rdzv_candidate *candidate,
                         enum rdzv_status status)
{
    if (candidate->link)
        event_del(event_of(upstream, candidate));

    status = rdzv_connector_fail(&upstream->connector, candidate, status);
    upstream->failure.error_number = rdzv_thread_errno();
    snprintf(upstream->failure.message, sizeof(upstream->failure.message), "%s", rdzv_errmsg());
    if (status == RDZV_OK)
        return;
    upstream->failure.status = status;
    upstream->handler->on_dial_failure(upstream);
}

/* A hello that is under way may yet make the daemon drop the present link. */
static bool may_be_replaced(struct upstream *upstream)
{
    return upstream->connector.candidates[upstream->connector.preferred].link != NULL;
}

/* @p status is the result of the read. */
static void receive_frames(struct upstream *upstream, enum rdzv_status status)
{
    struct rdzv_link *link = upstream->link;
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
    } else if (upstream->is_suspect && link->asked_at == RDZV_NEVER && !may_be_replaced(upstream)) {
        upstream->is_suspect = false;
        upstream->handler->on_usable(upstream, false);
    }
}

static void accept_welcome(struct upstream *upstream, struct rdzv_candidate *candidate,
                           const struct rdzv_welcome *welcome)
{
    lose_link(upstream);
    event_del(event_of(upstream, candidate));
    upstream->link = rdzv_connector_accept(&upstream->connector, candidate);
    upstream->is_suspect = false;
    upstream->peer_timeout_ms = welcome->peer_timeout_ms;
    upstream->handler->on_usable(upstream, true);
    receive_frames(upstream, RDZV_OK);
}

static enum rdzv_status read_welcome(struct upstream *upstream, const struct rdzv_link *link,
                                     const struct rdzv_wire_reply *reply, struct rdzv_welcome *out)
{
    struct rdzv_failure failure;

    if (reply->status == RDZV_ERR_CONFLICT || rdzv_link_is_superseded(link, upstream->link))
        return rdzv_fail(RDZV_ERR_UNREACHABLE, "a later connection has come first");
    if (reply->status != RDZV_OK) {
        rdzv_failure_from_reply(&failure, reply);
        return rdzv_fail(failure.status, "%s", failure.message);
    }
    if (reply->kind != RDZV_REPLY_ANSWER || !rdzv_welcome_decode(reply->body, out))
        return rdzv_fail(RDZV_ERR_PROTOCOL, "not an rdzv daemon: it sent no welcome");
    return rdzv_transport_check_user(&link->transport, &upstream->security);
}

static void advance_candidate(struct upstream *upstream, struct rdzv_candidate *candidate,
                              short events, uint64_t now)
{
    struct rdzv_link *link = candidate->link;
    const struct rdzv_wire_reply *reply = NULL;
    struct rdzv_welcome welcome = {0};

    if (!link->transport.connected)
        candidate->due_at = now + RDZV_WELCOME_TIMEOUT_MS;

    enum rdzv_status status = rdzv_link_read(link, events, now);
    if (status == RDZV_OK)
        status = rdzv_link_next(link, &reply);
    if (status == RDZV_OK && reply)
        status = read_welcome(upstream, link, reply, &welcome);
    if (status != RDZV_OK)
        fail_attempt(upstream, candidate, status);
    else if (reply)
        accept_welcome(upstream, candidate, &welcome);
    else
        rdzv_link_flush(link, now);
}

static bool has_descriptor(const struct rdzv_link *link, int fd)
{
    return link && link->transport.socket.fd == fd;
}

static void on_io(evutil_socket_t fd, short what, void *context)
{
    struct upstream *upstream = context;
    short events = what & EV_READ ? POLLIN : POLLOUT;

    if (has_descriptor(upstream->link, fd))
        receive_frames(upstream, rdzv_link_read(upstream->link, events, rdzv_now_ms()));
    RDZV_CANDIDATE_FOREACH (each, &upstream->connector) {
        if (has_descriptor(each->link, fd))
            advance_candidate(upstream, each, events, rdzv_now_ms());
    }
}

/* An instance of 0 lets a daemon that has forgotten the relay take it for a new one. */
static enum rdzv_status open_candidate(struct upstream *upstream, struct rdzv_candidate *candidate,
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

    return rdzv_candidate_open(candidate, address, &upstream->security, &hello, now);
}

/* Make before break, as in librdzv: closing a silent link would start its ranks' resume grace. */
static uint64_t keep_trying(struct upstream *upstream, struct rdzv_candidate *candidate,
                            uint64_t now)
{
    const struct rdzv_sockaddr *address;

    if (candidate->link && now < candidate->due_at)
        return candidate->due_at;
    if (candidate->link)
        fail_attempt(upstream, candidate, rdzv_link_fail_overdue(candidate->link));
    if (!upstream->link && !upstream->handler->is_wanted(upstream)) {
        rdzv_connector_reset(&upstream->connector);
        return RDZV_NEVER;
    }

    uint64_t start_at = rdzv_connector_start_at(&upstream->connector, candidate, upstream->link,
                                                upstream->peer_timeout_ms, now);
    if (now < start_at && !(upstream->link && upstream->is_suspect))
        return start_at;

    enum rdzv_status status = rdzv_dialer_next(&candidate->dialer, now, &address);
    if (address)
        status = open_candidate(upstream, candidate, address, now);
    if (status != RDZV_OK)
        fail_attempt(upstream, candidate,
                     status == RDZV_ERR_NETWORK ? status : RDZV_ERR_UNREACHABLE);
    return candidate->link ? candidate->due_at : candidate->dialer.due_at;
}

static uint64_t keep_connected(struct upstream *upstream, uint64_t now)
{
    uint64_t due_at = RDZV_NEVER;

    RDZV_CANDIDATE_FOREACH (each, &upstream->connector) {
        uint64_t each_due_at = keep_trying(upstream, each, now);

        due_at = MIN(due_at, each_due_at);
    }
    return due_at;
}

/* Any bytes are a sign of life, so the relay's heartbeat comes later than its ranks' would. */
static uint64_t keep_alive(struct upstream *upstream, uint64_t now)
{
    struct rdzv_link *link = upstream->link;
    uint64_t interval = MIN(upstream->peer_timeout_ms / 6, RDZV_HEARTBEAT_MAX_MS) * 3 / 2;

    if (!link)
        return RDZV_NEVER;
    if (upstream->connector.count > 1)
        interval = MIN(interval, RDZV_FAILOVER_HEARTBEAT_MS);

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

    if (!upstream->link || rdzv_link_flush(upstream->link, now))
        upstream->flush_at = RDZV_NEVER;
    if (!had_room && upstream_has_room(upstream))
        upstream->handler->on_room(upstream);
}

static bool watch(struct upstream *upstream, const struct rdzv_link *link, struct event *event,
                  bool may_write)
{
    struct pollfd interest = rdzv_link_interest(link);
    short events = EV_PERSIST | EV_READ | (may_write && (interest.events & POLLOUT) ? EV_WRITE : 0);

    if (!link || event_pending(event, EV_READ | EV_WRITE, NULL) == (events & (EV_READ | EV_WRITE)))
        return true;
    return event_del(event) == 0 &&
           event_assign(event, upstream->base, interest.fd, events, on_io, upstream) == 0 &&
           event_add(event, NULL) == 0;
}

static bool watch_candidates(struct upstream *upstream)
{
    RDZV_CANDIDATE_FOREACH (each, &upstream->connector) {
        if (!watch(upstream, each->link, event_of(upstream, each), true))
            return false;
    }
    return true;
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
    if (!watch(upstream, upstream->link, upstream->link_event, is_full) ||
        !watch_candidates(upstream) ||
        (due_at < upstream->timer_at && !timer_start(upstream->timer, due_at)))
        return rdzv_fail_errno("watch the connection to the daemon");
    upstream->timer_at = MIN(upstream->timer_at, due_at);
    return RDZV_OK;
}

void upstream_suspect(struct upstream *upstream, uint64_t silent_ms)
{
    struct rdzv_link *link = upstream->link;
    uint64_t now = rdzv_now_ms();

    if (link && silent_ms > 0 && now - link->heard_at >= silent_ms / 2) {
        upstream->is_suspect = true;
        link->asked_at = MIN(link->asked_at, now);
    }
}

bool upstream_has_room(const struct upstream *upstream)
{
    return upstream->link && upstream->link->output.size < OUTPUT_HIGH_WATER;
}

void upstream_send(struct upstream *upstream, const struct rdzv_wire_request *frame,
                   uint64_t delay_ms)
{
    if (!upstream->link)
        return;
    rdzv_link_queue(upstream->link, frame);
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
        .link_event = event_new(base, -1, 0, on_io, upstream),
        .timer = evtimer_new(base, on_timer, upstream),
        .flush_at = RDZV_NEVER,
        .timer_at = RDZV_NEVER,
    };
    rdzv_connector_init(&upstream->connector, &config->daemons);

    bool has_events = upstream->link_event && upstream->timer;
    for (size_t i = 0; i < upstream->connector.count; i++) {
        upstream->candidate_events[i] = event_new(base, -1, 0, on_io, upstream);
        has_events &= upstream->candidate_events[i] != NULL;
    }
    if (!has_events)
        return rdzv_fail_nomem("the connection to the daemon");
    if (!rdzv_random_bytes(upstream->client_id, sizeof(upstream->client_id)))
        return rdzv_fail_errno("draw the relay's random ID");
    return rdzv_security_init(&upstream->security, &config->token);
}

void upstream_finish(struct upstream *upstream)
{
    upstream_send(upstream, &(struct rdzv_wire_request){.op = RDZV_OP_BYE}, 0);
    if (upstream->link)
        rdzv_link_flush(upstream->link, rdzv_now_ms());
    event_release(upstream->link_event);
    for (size_t i = 0; i < upstream->connector.count; i++)
        event_release(upstream->candidate_events[i]);
    event_release(upstream->timer);
    rdzv_link_close(upstream->link);
    rdzv_connector_release(&upstream->connector);
    rdzv_tls_context_free(upstream->security.context);
}
