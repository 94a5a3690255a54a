/* SPDX-License-Identifier: MIT */
/*
 * Cuts the connection's bytes into requests for its session. PyTorch's protocol has no error reply,
 * so a failure closes the connection, and the relay prints the reason.
 */
#include "relay/torch_client.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/units.h"
#include "relay/downstream.h"
#include "relay/events.h"
#include "relay/report.h"
#include "relay/torch_session.h"

enum {
    PING_SIZE = 1 + sizeof(uint32_t),
    OUTAGE_REPORT_MS = 10000,
};

struct torch_client {
    struct relay *relay;
    struct downstream socket;
    struct torch_session session;

    struct rdzv_buffer input;
    size_t expected; /* The next request needs at least this many bytes. */
    struct torch_scan scan;
    uint64_t greeting_due_at;
    uint64_t reported_progress_at; /* The pause that began then has been reported. */
    struct event *timer;
    uint64_t timer_at;
};

static void free_client(struct torch_client *client)
{
    torch_session_finish(&client->session);
    downstream_close(&client->socket);
    event_release(client->timer);
    rdzv_buffer_free(&client->input);
    free(client);
}

static void abandon(struct downstream *socket)
{
    struct torch_client *client = container_of(socket, struct torch_client, socket);

    if (torch_session_may_lose_writes(&client->session) || client->input.size > 0)
        report("the daemon has not confirmed the last requests of PyTorch's client %s",
               client->session.host);
    free_client(client);
}

static enum rdzv_status read_input(struct torch_client *client)
{
    struct relay *relay = client->relay;
    size_t size = downstream_read(&client->socket, relay->scratch, sizeof(relay->scratch));

    rdzv_buffer_append(&client->input, relay->scratch, size);
    return client->input.failed ? rdzv_fail_nomem("a request") : RDZV_OK;
}

/* The session waits for the first request, because PyTorch sends its pid as the nonce of a PING. */
static enum rdzv_status take_greeting(struct torch_client *client)
{
    struct rdzv_buffer *input = &client->input;

    if (input->size > 0 && torch_check_greeting(rdzv_mem(input->data, input->size)) != RDZV_OK)
        return RDZV_ERR_PROTOCOL;
    if (input->size >= TORCH_GREETING_SIZE)
        client->greeting_due_at = RDZV_NEVER;
    if (input->size <= TORCH_GREETING_SIZE)
        return RDZV_OK;

    const uint8_t *first = input->data + TORCH_GREETING_SIZE;
    if (*first == TORCH_PING && input->size < TORCH_GREETING_SIZE + PING_SIZE)
        return RDZV_OK;
    client->session.pid = *first == TORCH_PING ? rdzv_load_u32(first + 1) : 0;
    rdzv_buffer_consume(input, TORCH_GREETING_SIZE);
    return torch_session_start(&client->session);
}

/* Backpressure: a client that does not read can queue a window of answers, and one more. */
static bool may_submit(const struct torch_client *client)
{
    return torch_session_accepts(&client->session) &&
           evbuffer_get_length(client->session.answers) < RDZV_STREAM_WINDOW;
}

static void report_drop(const struct torch_client *client)
{
    report("dropped PyTorch's client %s: %s", client->session.host, rdzv_errmsg());
}

/* The input ends at a bad request, so that the writes before it still reach the daemon. */
static void refuse_input(struct torch_client *client)
{
    report_drop(client);
    client->socket.has_ended = true;
    client->expected = 1;
}

static enum rdzv_status submit_requests(struct torch_client *client)
{
    struct rdzv_buffer *input = &client->input;
    enum rdzv_status status = RDZV_OK;
    size_t done = 0;

    while (status == RDZV_OK && may_submit(client) && input->size - done >= client->expected) {
        struct rdzv_bytes rest = {input->data + done, input->size - done};

        if (torch_measure(&client->scan, &client->session.limits, rest, &client->expected) !=
            RDZV_OK) {
            refuse_input(client);
            done = input->size;
            break;
        }
        if (client->expected > rest.size)
            break;
        status = torch_session_submit(&client->session, rdzv_mem(rest.data, client->expected));
        done += client->expected;
        client->expected = 1;
        client->scan = (struct torch_scan){0};
    }
    if (done == input->size)
        rdzv_buffer_free(input);
    else
        rdzv_buffer_consume(input, done);
    /* A partial request is dropped at the close, as PyTorch's server drops it. */
    if (status == RDZV_OK && client->socket.has_ended && input->size < client->expected &&
        !client->session.is_ending)
        status = torch_session_end(&client->session);
    return status;
}

/* PyTorch has a timeout only for its waits. This is the deadline of its other calls. */
static enum rdzv_status check_pause(struct torch_client *client, uint64_t *due_at)
{
    const struct rdzv_client_config *config = &client->relay->config;
    const struct upstream *upstream = &client->relay->mux.upstream;
    const char *reason = upstream->link || !upstream->failure.message[0]
                             ? "it does not answer"
                             : upstream->failure.message;
    uint64_t began_at = client->session.progress_at;
    uint64_t now = rdzv_now_ms();

    if (torch_session_accepts(&client->session))
        return RDZV_OK;
    if (now - began_at >= config->timeout_ms)
        return rdzv_fail(RDZV_ERR_TIMEOUT,
                         "it waited for the daemon at %s for %s (RDZV_TIMEOUT): %s",
                         config->endpoint, RDZV_DURATION(config->timeout_ms), reason);
    if (client->reported_progress_at != began_at && now - began_at >= OUTAGE_REPORT_MS) {
        client->reported_progress_at = began_at;
        report("PyTorch's client %s waits for the daemon at %s: %s", client->session.host,
               config->endpoint, reason);
    }
    *due_at = MIN(*due_at, rdzv_after(began_at, config->timeout_ms));
    if (client->reported_progress_at != began_at)
        *due_at = MIN(*due_at, began_at + OUTAGE_REPORT_MS);
    return RDZV_OK;
}

static enum rdzv_status exchange(struct torch_client *client, uint64_t *due_at)
{
    struct torch_session *session = &client->session;
    enum rdzv_status status = torch_session_receive(session);

    /* The answers that came before a failure are written too. */
    downstream_write(&client->socket, session->answers);
    if (status != RDZV_OK || session->state == SESSION_ENDED)
        return status;
    status = submit_requests(client);
    if (status == RDZV_OK)
        status = torch_session_send(session, due_at);
    return status == RDZV_OK ? check_pause(client, due_at) : status;
}

/* Answers that submit_requests() has made itself are written once the socket is writable. */
static enum rdzv_status watch(struct torch_client *client, uint64_t due_at)
{
    bool wants_input = client->input.size < MAX(client->expected, RDZV_RELAY_FRAME_MAX);

    if (!downstream_watch(&client->socket, wants_input,
                          evbuffer_get_length(client->session.answers) > 0) ||
        (due_at < client->timer_at && !timer_start(client->timer, due_at)))
        return rdzv_fail_errno("watch its socket");
    client->timer_at = MIN(client->timer_at, due_at);
    return RDZV_OK;
}

static enum rdzv_status serve(struct torch_client *client, short what)
{
    enum rdzv_status status = what & EV_READ ? read_input(client) : RDZV_OK;

    if (what & EV_TIMEOUT)
        client->timer_at = RDZV_NEVER;
    if (status == RDZV_OK && client->session.state == SESSION_UNSTARTED)
        status = take_greeting(client);
    if (status != RDZV_OK)
        return status;

    uint64_t due_at = client->greeting_due_at;
    if (client->session.state != SESSION_UNSTARTED)
        status = exchange(client, &due_at);
    else if (rdzv_remaining_ms(due_at) == 0)
        status = rdzv_fail(RDZV_ERR_TIMEOUT, "it sent no whole greeting within %s",
                           RDZV_DURATION(RDZV_WELCOME_TIMEOUT_MS));
    return status == RDZV_OK ? watch(client, due_at) : status;
}

static void on_event(evutil_socket_t fd, short what, void *context)
{
    struct torch_client *client = context;
    enum rdzv_status status = serve(client, what);

    (void)fd;
    if (status != RDZV_OK)
        report_drop(client);
    if (status != RDZV_OK || client->session.state == SESSION_ENDED ||
        (client->session.state == SESSION_UNSTARTED && client->socket.has_ended))
        free_client(client);
}

/* The daemon tells processes apart by host and pid, and every node has the same loopback. */
static void name_peer(const struct relay *relay, const struct peer *peer,
                      struct torch_session *session)
{
    struct rdzv_address address;

    rdzv_address_from_sockaddr(&peer->address, &address);
    snprintf(session->host, sizeof(session->host), "%.200s:%u",
             peer_is_local(&relay->peer_finder, peer) ? relay->config.host : address.host,
             address.port);
}

void torch_client_open(struct relay *relay, const struct peer *peer, const char *job)
{
    struct torch_client *client = malloc(sizeof(*client));

    if (!client) {
        report("dropped one of PyTorch's clients: out of memory");
        close(peer->fd);
        return;
    }
    *client = (struct torch_client){
        .relay = relay,
        .socket.abandon = abandon,
        .expected = 1,
        .greeting_due_at = rdzv_now_ms() + RDZV_WELCOME_TIMEOUT_MS,
        .timer = evtimer_new(relay->base, on_event, client),
        .timer_at = RDZV_NEVER,
    };

    bool has_socket = downstream_open(&client->socket, relay, peer->fd, on_event, client);
    if (!torch_session_init(&client->session, relay, on_event, client) || !has_socket ||
        !client->timer) {
        report("dropped one of PyTorch's clients: out of memory");
        free_client(client);
        return;
    }
    snprintf(client->session.job, sizeof(client->session.job), "%s", job);
    name_peer(relay, peer, &client->session);
    on_event(peer->fd, EV_READ, client);
}

void torch_clients_end_input(struct relay *relay)
{
    struct downstream *socket;

    LIST_FOREACH (socket, &relay->downstreams, in_relay) {
        if (socket->abandon == abandon)
            downstream_end_input(socket);
    }
}
