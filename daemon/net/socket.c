/* SPDX-License-Identifier: MIT */
/* libevent's bufferevents are not used: they read 4 KiB at a time, and poll before every write. */
#include "daemon/net/socket.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/io.h"
#include "common/units.h"
#include "daemon/commands/attach.h"
#include "daemon/core/client.h"
#include "daemon/net/relay.h"
#include "daemon/net/tls.h"
#include "daemon/proto/native.h"
#include "daemon/proto/torch.h"

/* Keeps a fast reader of large values from monopolising the loop. */
enum {
    WRITE_BUDGET_PER_TURN = 1024 * 1024
};

struct socket {
    struct connection connection;
    int fd;
    struct tls_conn *tls; /* NULL unless the peer must use TLS. */
    struct relay *relay;  /* NULL until a relay sends its first request. */
    struct event *readable;
    struct event *writable; /* Exists only while the socket is full. */
    struct timer greeting_timer;
    LIST_ENTRY(socket) in_loop;
    char peer[CONNECTION_PEER_MAX];
};

static struct socket *socket_of(const struct connection *connection)
{
    return container_of(connection, struct socket, connection);
}

static bool set_reading(struct socket *socket, bool is_reading)
{
    if (is_reading == socket->connection.is_reading)
        return true;
    socket->connection.is_reading = is_reading;
    return (is_reading ? event_add(socket->readable, NULL) : event_del(socket->readable)) == 0;
}

static void unblock(struct socket *socket)
{
    if (socket->writable)
        event_free(socket->writable);
    socket->writable = NULL;
    socket->connection.is_blocked = false;
}

static void on_readable(evutil_socket_t fd, short events, void *context)
{
    struct socket *socket = context;
    struct connection *connection = &socket->connection;

    (void)fd, (void)events;
    if (connection_must_pause(connection)) {
        /* The input shows that the peer is alive, though it will not be read yet. */
        own_delay_excuse_silence(&connection->channel.link);
        set_reading(socket, false);
        if (sync_wait_pauses_input(&connection->channel))
            connection_flush_soon(connection); /* The flush starts its wait for the journal. */
    } else {
        connection_run_soon(connection);
    }
}

static void on_writable(evutil_socket_t fd, short events, void *context)
{
    struct socket *socket = context;

    (void)fd, (void)events;
    loop_read_clock(socket->connection.loop);
    /* The peer is draining its socket, so it is alive, though its heartbeats may be unread. */
    own_delay_excuse_silence(&socket->connection.channel.link);
    unblock(socket);
    connection_flush_soon(&socket->connection);
}

static void on_greeting_timeout(struct timer *timer)
{
    struct connection *connection = &container_of(timer, struct socket, greeting_timer)->connection;
    struct loop *loop = connection->loop;
    uint64_t timeout_ms = loop->settings->greeting_timeout_ms;

    if (connection->channel.state >= CHANNEL_OPEN)
        return;
    /* The greeting may be in input that the daemon has not read yet. */
    if (connection_is_unread(connection, timer->deadline_ms)) {
        timer_set(&loop->timers, timer, rdzv_after(loop->core->now_ms, timeout_ms));
        return;
    }
    rdzv_set_errmsg("no whole greeting within the limit greeting-timeout of %s",
                    RDZV_DURATION(timeout_ms));
    channel_reject(&connection->channel);
}

static bool receive(struct connection *connection)
{
    struct socket *socket = socket_of(connection);
    struct loop *loop = connection->loop;
    ssize_t size = socket->tls ? tls_conn_receive(socket->tls)
                               : recv(socket->fd, loop->scratch, sizeof(loop->scratch), 0);

    if (size == 0)
        connection_end_input(connection);
    else if (size < 0 && !rdzv_should_retry())
        connection_close_on_error(connection);
    else
        connection_feed(connection, loop->scratch, (size_t)MAX(size, 0));
    return size > 0;
}

static ssize_t send_bytes(struct socket *socket, struct rdzv_bytes bytes, bool more_follows)
{
    const struct output *output = &socket->connection.channel.output;
    struct sendfile_cache *cache = &socket->connection.loop->sendfile_cache;

    if (socket->tls)
        return tls_conn_send(socket->tls, bytes.data, bytes.size);
    sendfile_cache_offer(cache, output->segments[output->first].blob);
    if (sendfile_cache_holds(cache, bytes.data))
        return sendfile_cache_send(cache, socket->fd, bytes.data, bytes.size);
    return send(socket->fd, bytes.data, bytes.size, MSG_NOSIGNAL | (more_follows ? MSG_MORE : 0));
}

static ssize_t transmit(struct connection *connection, size_t most)
{
    struct output *output = &connection->channel.output;
    struct loop *loop = connection->loop;
    size_t budget = MIN(most, WRITE_BUDGET_PER_TURN);
    size_t sent = 0;

    while (sent < budget) {
        struct rdzv_bytes bytes = output_peek(output, loop->scratch, sizeof(loop->scratch));
        size_t offered = MIN(bytes.size, budget - sent);
        ssize_t size = send_bytes(socket_of(connection), rdzv_mem(bytes.data, offered),
                                  sent + offered < budget);

        if (size < 0)
            return rdzv_should_retry() ? (ssize_t)sent : -1;
        output_consume(output, (size_t)size);
        sent += (size_t)size;
        if ((size_t)size < offered)
            break;
    }
    return (ssize_t)sent;
}

static bool watch(struct connection *connection, bool is_reading, bool is_blocked)
{
    struct socket *socket = socket_of(connection);

    if (is_blocked && !connection->is_blocked) {
        connection->is_blocked = true;
        socket->writable =
            event_new(connection->loop->base, socket->fd, EV_WRITE, on_writable, socket);
        if (!socket->writable || event_add(socket->writable, NULL) != 0)
            return false;
    }
    return set_reading(socket, is_reading);
}

/* The poller reports a limited number of sockets at a time, so ask this socket directly. */
static bool has_input(const struct connection *connection, uint64_t due_ms)
{
    struct pollfd input = {.fd = socket_of(connection)->fd, .events = POLLIN};

    (void)due_ms;
    return poll(&input, 1, 0) != 0;
}

static void name_peer(const struct connection *connection, char out[CONNECTION_PEER_MAX])
{
    memcpy(out, socket_of(connection)->peer, CONNECTION_PEER_MAX);
}

static void release(struct connection *connection, bool by_peer)
{
    struct socket *socket = socket_of(connection);
    struct loop *loop = connection->loop;

    relay_free(socket->relay, by_peer);
    LIST_REMOVE(socket, in_loop);
    timer_stop(&loop->timers, &socket->greeting_timer);
    unblock(socket);
    if (socket->readable)
        event_free(socket->readable);
    tls_conn_free(socket->tls);
    close(socket->fd);
    loop->core->counters.connections_closed++;
    free(socket);
}

static void run_for_relay(struct connection *connection, const struct rdzv_wire_request *request)
{
    struct socket *socket = socket_of(connection);

    if (!socket->relay)
        socket->relay = relay_new(connection);
    if ((socket->relay ? relay_run(socket->relay, request) : rdzv_fail_nomem("a relay")) != RDZV_OK)
        channel_reject(&connection->channel);
}

static struct socket *socket_new(struct loop *loop, int fd, const struct protocol *protocol)
{
    static const struct transport transport = {receive,   transmit, watch,        has_input,
                                               name_peer, release,  run_for_relay};
    struct socket *socket = calloc(1, sizeof(*socket));

    if (!socket)
        return NULL;
    loop->core->counters.connections_accepted++;
    connection_init(&socket->connection, loop, protocol, &transport);
    socket->fd = fd;
    socket->greeting_timer.fire = on_greeting_timeout;
    LIST_INSERT_HEAD(&loop->sockets, socket, in_loop);
    timer_set(&loop->timers, &socket->greeting_timer,
              rdzv_after(loop->core->now_ms, loop->settings->greeting_timeout_ms));
    return socket;
}

static bool start_reading(struct socket *socket)
{
    socket->readable = event_new(socket->connection.loop->base, socket->fd, EV_READ | EV_PERSIST,
                                 on_readable, socket);
    return socket->readable && set_reading(socket, true);
}

static enum rdzv_status identify(struct socket *socket, const struct rdzv_sockaddr *peer)
{
    struct loop *loop = socket->connection.loop;
    struct channel *channel = &socket->connection.channel;

    if (!loop->core->has_credentials) {
        channel->link.identity.role = ROLE_ADMIN;
        return RDZV_OK;
    }
    if (peer->any.sa_family == AF_UNIX) {
        channel->link.identity =
            credentials_identify_user(&loop->credentials, &loop->peer_finder.users, socket->fd);
        return RDZV_OK;
    }
    socket->tls = tls_conn_new(loop->tls_acceptor, socket->fd, channel);
    return socket->tls ? RDZV_OK : rdzv_fail_nomem("its TLS");
}

char *socket_name_peer(char out[CONNECTION_PEER_MAX], const struct rdzv_sockaddr *peer)
{
    char text[RDZV_ADDRESS_TEXT_MAX];

    snprintf(out, CONNECTION_PEER_MAX, "%.*s", CONNECTION_PEER_MAX - 1,
             peer->any.sa_family == AF_UNIX ? "a local client" : rdzv_sockaddr_format(text, peer));
    return out;
}

struct channel *socket_open(struct loop *loop, int fd, const struct rdzv_sockaddr *peer,
                            struct job *torch_job)
{
    struct socket *socket = socket_new(loop, fd, torch_job ? &torch_protocol : &native_protocol);

    if (!socket) {
        log_ratelimited(loop->logger, loop->core->now_ms, "dropped a connection: out of memory");
        close(fd);
        return NULL;
    }

    struct channel *channel = &socket->connection.channel;
    socket_name_peer(socket->peer, peer);
    enum rdzv_status status = start_reading(socket) ? RDZV_OK : rdzv_fail_errno("watch its socket");
    if (status == RDZV_OK)
        status = torch_job ? core_attach_torch(torch_job, &channel->link, socket->peer)
                           : identify(socket, peer);
    if (status == RDZV_OK)
        return channel;
    channel->owner->log_drop(channel, rdzv_errmsg());
    connection_close(&socket->connection, false);
    return NULL;
}

enum rdzv_status socket_adopt(struct loop *loop, int fd, struct client *client, bool greeted,
                              struct rdzv_bytes input, struct output *output)
{
    struct socket *socket = socket_new(loop, fd, &torch_protocol);

    if (!socket)
        return rdzv_fail_nomem("a connection");

    struct channel *channel = &socket->connection.channel;
    snprintf(socket->peer, sizeof(socket->peer), "%s", blob_text(client->host));
    client_set_link(client, &channel->link);
    channel->state = greeted ? CHANNEL_OPEN : CHANNEL_GREETING;
    channel->input = blob_copy(client->account, input);
    channel->output = *output;
    *output = (struct output){0};
    if (!channel->input || !start_reading(socket))
        return rdzv_fail_nomem("a connection");
    socket->connection.has_buffered_requests = true;
    connection_run_soon(&socket->connection);
    return RDZV_OK;
}

int socket_descriptor(struct channel *channel)
{
    return socket_of(connection_of(channel))->fd;
}

void sockets_close_all(struct loop *loop)
{
    struct socket *next;

    for (struct socket *socket = LIST_FIRST(&loop->sockets); socket; socket = next) {
        next = LIST_NEXT(socket, in_loop);
        connection_close(&socket->connection, false);
    }
}
