/* SPDX-License-Identifier: MIT */
/*
 * A connection waits in one fair queue for a large read, and in another to write all its replies.
 * libevent's bufferevents are not used: they read 4 KiB at a time, and poll before every write.
 */
#include "daemon/net/connection.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/units.h"
#include "daemon/commands/attach.h"
#include "daemon/core/client.h"
#include "daemon/core/job.h"
#include "daemon/net/tls.h"
#include "daemon/proto/native.h"
#include "daemon/proto/torch.h"

enum {
    /* Keeps a fast reader of large values from monopolising the loop. */
    WRITE_BUDGET_PER_TURN = 1024 * 1024,
    LONG_STEP_MS = 2 * LOOP_SLICE_MS,
};

struct connection {
    struct channel channel;
    struct loop *loop;
    int fd;
    bool reading;
    bool has_buffered_requests; /* The channel holds requests that can run without another read. */
    bool skips_a_turn;          /* Its last step took over LONG_STEP_MS. */
    struct tls_conn *tls;       /* NULL unless the peer must use TLS. */
    struct event *readable;
    struct event *writable; /* Exists only while the socket is full. */
    struct timer greeting_timer;
    LIST_ENTRY(connection) in_loop;
    struct fair_queue_entry in_to_run, in_to_flush;
    struct sync_wait sync_wait;
    char peer[CONNECTION_PEER_MAX];
};

static struct connection *connection_of(struct channel *channel)
{
    return container_of(channel, struct connection, channel);
}

static uint64_t flow_of(const struct connection *connection)
{
    const struct client *client = connection->channel.link.client;

    return client && client->job ? client->job->number : 0;
}

static void run_soon(struct connection *connection)
{
    if (!fair_queue_contains(&connection->in_to_run))
        connection->in_to_run.queued_ms = connection->loop->core->now_ms;
    fair_queue_add(&connection->loop->to_run, &connection->in_to_run, flow_of(connection));
}

static void flush_soon(struct channel *channel)
{
    struct connection *connection = connection_of(channel);

    fair_queue_add(&connection->loop->to_flush, &connection->in_to_flush, flow_of(connection));
}

static void log_drop(struct channel *channel, const char *reason)
{
    struct connection *connection = connection_of(channel);

    if (channel->protocol == &torch_protocol)
        channel->core->counters.torch_connections_dropped++;
    else
        channel->core->counters.connections_dropped++;
    log_ratelimited(connection->loop->logger, channel->core->now_ms, "dropped %s: %s",
                    connection->peer, reason);
}

static bool turn_is_over(struct channel *channel)
{
    return rdzv_now_ms() - connection_of(channel)->loop->clock_ms >= LOOP_SLICE_MS;
}

/* The delay is the daemon's, unless the socket is full: then the peer is a slow reader. */
static bool is_kept_waiting(struct channel *channel)
{
    const struct connection *connection = connection_of(channel);

    return fair_queue_contains(&connection->in_to_run) ||
           ((!connection->reading || sync_wait_is_pending(&connection->sync_wait)) &&
            !connection->writable);
}

/* The poller reports a limited number of sockets at a time, so ask this socket directly. */
bool connection_is_unread(struct channel *channel)
{
    const struct connection *connection = connection_of(channel);
    struct pollfd input = {.fd = connection->fd, .events = POLLIN};

    return is_kept_waiting(channel) || (connection->reading && poll(&input, 1, 0) != 0);
}

static const struct channel_owner channel_owner = {
    .wake = flush_soon,
    .log_drop = log_drop,
    .turn_is_over = turn_is_over,
    .is_kept_waiting = is_kept_waiting,
};

static void stop_waiting_to_write(struct connection *connection)
{
    if (connection->writable)
        event_free(connection->writable);
    connection->writable = NULL;
}

static void connection_close(struct connection *connection, bool by_peer)
{
    struct loop *loop = connection->loop;

    if (sync_wait_is_pending(&connection->sync_wait))
        own_delay_excuse_sync_wait(loop, &connection->channel.link);
    channel_finish(&connection->channel, by_peer);
    fair_queue_remove(&loop->to_run, &connection->in_to_run);
    fair_queue_remove(&loop->to_flush, &connection->in_to_flush);
    sync_wait_drop(&loop->sync_waits, &connection->sync_wait);
    LIST_REMOVE(connection, in_loop);
    timer_stop(&loop->timers, &connection->greeting_timer);
    stop_waiting_to_write(connection);
    if (connection->readable)
        event_free(connection->readable);
    tls_conn_free(connection->tls);
    close(connection->fd);
    loop->core->counters.connections_closed++;
    free(connection);
}

/* A reset shows that the peer has closed. Other errors may be the network's fault. */
static void close_on_error(struct connection *connection)
{
    connection_close(connection, errno == ECONNRESET || errno == EPIPE);
}

static bool should_retry(void)
{
    return errno == EAGAIN || errno == EINTR;
}

static bool set_reading(struct connection *connection, bool reading)
{
    if (reading == connection->reading)
        return true;
    connection->reading = reading;
    return (reading ? event_add(connection->readable, NULL) : event_del(connection->readable)) == 0;
}

/*
 * Stop polling a connection under backpressure, and while it is queued. Polling is level-triggered,
 * so N queued connections would cost O(N²) wake-ups.
 */
static bool must_pause(const struct connection *connection)
{
    return fair_queue_contains(&connection->in_to_run) ||
           channel_is_backed_up(&connection->channel) ||
           sync_wait_pauses_input(&connection->channel);
}

static void on_readable(evutil_socket_t fd, short events, void *context)
{
    struct connection *connection = context;

    (void)fd, (void)events;
    if (must_pause(connection)) {
        /* The input shows that the peer is alive, though it will not be read yet. */
        own_delay_excuse_silence(&connection->channel.link);
        set_reading(connection, false);
        if (sync_wait_pauses_input(&connection->channel))
            flush_soon(&connection->channel); /* The flush starts its wait for the journal. */
    } else {
        run_soon(connection);
    }
}

/* After a half-close, the peer still gets the replies that are waiting for the journal. */
static void end_input(struct connection *connection)
{
    if (sync_wait_is_pending(&connection->sync_wait)) {
        own_delay_excuse_sync_wait(connection->loop, &connection->channel.link);
        core_detach(&connection->channel.link, true);
        channel_close(&connection->channel.link);
    } else {
        connection_close(connection, true);
    }
}

/* Returns whether the channel was fed. If not, the connection may have been freed. */
static bool run(struct connection *connection)
{
    struct channel *channel = &connection->channel;
    struct loop *loop = connection->loop;

    if (connection->skips_a_turn) {
        connection->skips_a_turn = false;
        flush_soon(channel);
        return false;
    }
    if (connection->has_buffered_requests || channel->yielded) {
        connection->has_buffered_requests = false;
        channel_feed(channel, NULL, 0);
        flush_soon(channel);
        return true;
    }

    ssize_t size = connection->tls ? tls_conn_receive(connection->tls)
                                   : recv(connection->fd, loop->scratch, sizeof(loop->scratch), 0);
    if (size == 0) {
        end_input(connection);
        return false;
    }
    if (size < 0 && !should_retry()) {
        close_on_error(connection);
        return false;
    }
    if (size > 0)
        channel_feed(channel, loop->scratch, (size_t)size);
    /* Even with nothing to send, flush() must pause, resume or requeue the connection. */
    if (channel->yielded || channel_is_backed_up(channel) || !connection->reading)
        flush_soon(channel);
    return size > 0;
}

bool connections_run_one(struct loop *loop)
{
    struct fair_queue_entry *entry = fair_queue_take(&loop->to_run);
    uint64_t began_ms = loop->clock_ms;

    if (!entry)
        return false;
    struct connection *connection = container_of(entry, struct connection, in_to_run);
    bool has_fed = run(connection);
    loop_read_clock(loop);
    /*
     * Replies leave at the end of a turn. Without a skip, another client's request that arrived
     * during this long step would wait for the next long step too.
     */
    if (has_fed)
        connection->skips_a_turn = loop->clock_ms - began_ms > LONG_STEP_MS;
    return true;
}

static void on_writable(evutil_socket_t fd, short events, void *context)
{
    struct connection *connection = context;

    (void)fd, (void)events;
    loop_read_clock(connection->loop);
    /* The peer is draining its socket, so it is alive, though its heartbeats may be unread. */
    own_delay_excuse_silence(&connection->channel.link);
    stop_waiting_to_write(connection);
    flush_soon(&connection->channel);
}

static void on_greeting_timeout(struct timer *timer)
{
    struct connection *connection = container_of(timer, struct connection, greeting_timer);
    struct loop *loop = connection->loop;
    uint64_t timeout_ms = loop->settings->greeting_timeout_ms;

    if (connection->channel.state >= CHANNEL_OPEN)
        return;
    /* The greeting may be in input that the daemon has not read yet. */
    if (connection_is_unread(&connection->channel)) {
        timer_set(&loop->timers, timer, rdzv_after(loop->core->now_ms, timeout_ms));
        return;
    }
    rdzv_set_errmsg("no whole greeting within the limit greeting-timeout of %s",
                    RDZV_DURATION(timeout_ms));
    channel_reject(&connection->channel);
}

static ssize_t transmit(struct connection *connection, struct rdzv_bytes bytes, bool more_follows)
{
    const struct output *output = &connection->channel.output;
    struct sendfile_cache *cache = &connection->loop->sendfile_cache;

    if (connection->tls)
        return tls_conn_send(connection->tls, bytes.data, bytes.size);
    sendfile_cache_offer(cache, output->segments[output->first].blob);
    if (sendfile_cache_holds(cache, bytes.data))
        return sendfile_cache_send(cache, connection->fd, bytes.data, bytes.size);
    return send(connection->fd, bytes.data, bytes.size,
                MSG_NOSIGNAL | (more_follows ? MSG_MORE : 0));
}

/* False on an error, with errno set. */
static bool write_some(struct connection *connection)
{
    struct output *output = &connection->channel.output;
    struct loop *loop = connection->loop;

    for (size_t budget = MIN(connection->sync_wait.sendable, WRITE_BUDGET_PER_TURN);
         output->pending > 0 && budget > 0;) {
        struct rdzv_bytes bytes = output_peek(output, loop->scratch, sizeof(loop->scratch));
        size_t offered = MIN(bytes.size, budget);
        bool more_follows = offered < MIN(output->pending, budget);
        ssize_t size = transmit(connection, rdzv_mem(bytes.data, offered), more_follows);

        if (size < 0)
            return should_retry();
        output_consume(output, (size_t)size);
        connection->sync_wait.sendable -= (size_t)size;
        budget = (size_t)size < offered ? 0 : budget - offered;
    }
    return true;
}

static bool wait_to_write(struct connection *connection)
{
    if (connection->writable)
        return true;
    connection->writable =
        event_new(connection->loop->base, connection->fd, EV_WRITE, on_writable, connection);
    return connection->writable && event_add(connection->writable, NULL) == 0;
}

/* The requests do not run at once, because this phase of the turn is for writing. */
static void run_buffered_requests_next_turn(struct connection *connection)
{
    connection->has_buffered_requests = true;
    run_soon(connection);
}

/* Writes what may be sent. Then it closes the connection, or sets which events it waits for. */
static void flush(struct connection *connection)
{
    struct channel *channel = &connection->channel;
    bool was_backed_up = channel_is_backed_up(channel);

    if (is_kept_waiting(channel))
        own_delay_excuse_silence(&channel->link);
    sync_wait_update(&connection->loop->sync_waits, &connection->sync_wait, channel);
    if (!connection->writable && !channel->output.failed && !write_some(connection)) {
        close_on_error(connection);
        return;
    }
    /* Replies that wait for the journal do not make the peer a slow reader. */
    if (connection->sync_wait.sendable > 0 || !sync_wait_is_pending(&connection->sync_wait))
        channel_check_backlog(channel);
    if (channel->state == CHANNEL_CLOSING) {
        if (sync_wait_is_pending(&connection->sync_wait))
            set_reading(connection, false);
        else
            connection_close(connection, false);
        return;
    }
    /* A paused connection still notices a disconnect, at its next read or write. */
    if ((connection->sync_wait.sendable > 0 && !wait_to_write(connection)) ||
        !set_reading(connection, !must_pause(connection))) {
        log_drop(channel, "the event loop could not watch it");
        connection_close(connection, false);
        return;
    }
    if ((was_backed_up || channel->yielded || connection->has_buffered_requests) &&
        !channel_is_backed_up(channel))
        run_buffered_requests_next_turn(connection);
}

bool connections_flush_one(struct loop *loop)
{
    struct fair_queue_entry *entry = fair_queue_take(&loop->to_flush);

    if (!entry)
        return false;
    flush(container_of(entry, struct connection, in_to_flush));
    loop_read_clock(loop);
    return true;
}

static void on_release(struct sync_wait *wait)
{
    struct connection *connection = container_of(wait, struct connection, sync_wait);

    if (!connection->writable)
        own_delay_excuse_sync_wait(connection->loop, &connection->channel.link);
    flush_soon(&connection->channel);
}

void connections_release(struct loop *loop)
{
    sync_waits_release(&loop->sync_waits, loop->core->recorder, on_release);
}

char *connection_name_peer(char out[CONNECTION_PEER_MAX], const struct rdzv_sockaddr *peer)
{
    char text[RDZV_ADDRESS_TEXT_MAX];

    snprintf(out, CONNECTION_PEER_MAX, "%.*s", CONNECTION_PEER_MAX - 1,
             peer->any.sa_family == AF_UNIX ? "a local client" : rdzv_sockaddr_format(text, peer));
    return out;
}

static struct connection *connection_new(struct loop *loop, int fd, const struct protocol *protocol)
{
    struct connection *connection = calloc(1, sizeof(*connection));

    if (!connection)
        return NULL;
    loop->core->counters.connections_accepted++;
    connection->loop = loop;
    connection->fd = fd;
    connection->greeting_timer.fire = on_greeting_timeout;
    channel_init(&connection->channel, loop->core, protocol, &channel_owner);
    LIST_INSERT_HEAD(&loop->connections, connection, in_loop);
    timer_set(&loop->timers, &connection->greeting_timer,
              rdzv_after(loop->core->now_ms, loop->settings->greeting_timeout_ms));
    return connection;
}

static bool start_reading(struct connection *connection)
{
    connection->readable = event_new(connection->loop->base, connection->fd, EV_READ | EV_PERSIST,
                                     on_readable, connection);
    return connection->readable && set_reading(connection, true);
}

static enum rdzv_status identify(struct connection *connection, const struct rdzv_sockaddr *peer)
{
    struct loop *loop = connection->loop;
    struct identity *identity = &connection->channel.link.identity;

    if (!loop->core->has_credentials) {
        identity->role = ROLE_ADMIN;
        return RDZV_OK;
    }
    if (peer->any.sa_family == AF_UNIX) {
        *identity =
            credentials_identify_user(&loop->credentials, &loop->peer_finder.users, connection->fd);
        return RDZV_OK;
    }
    connection->tls = tls_conn_new(loop->tls_acceptor, connection->fd, &connection->channel);
    return connection->tls ? RDZV_OK : rdzv_fail_nomem("its TLS");
}

struct channel *connection_open(struct loop *loop, int fd, const struct rdzv_sockaddr *peer,
                                struct job *torch_job)
{
    struct connection *connection =
        connection_new(loop, fd, torch_job ? &torch_protocol : &native_protocol);

    if (!connection) {
        log_ratelimited(loop->logger, loop->core->now_ms, "dropped a connection: out of memory");
        close(fd);
        return NULL;
    }
    connection_name_peer(connection->peer, peer);
    enum rdzv_status status =
        start_reading(connection) ? RDZV_OK : rdzv_fail_errno("watch its socket");
    if (status == RDZV_OK)
        status = torch_job
                     ? core_attach_torch(torch_job, &connection->channel.link, connection->peer)
                     : identify(connection, peer);
    if (status == RDZV_OK)
        return &connection->channel;
    log_drop(&connection->channel, rdzv_errmsg());
    connection_close(connection, false);
    return NULL;
}

enum rdzv_status connection_adopt(struct loop *loop, int fd, struct client *client, bool greeted,
                                  struct rdzv_bytes input, struct output *output)
{
    struct connection *connection = connection_new(loop, fd, &torch_protocol);

    if (!connection)
        return rdzv_fail_nomem("a connection");

    struct channel *channel = &connection->channel;
    snprintf(connection->peer, sizeof(connection->peer), "%s", blob_text(client->host));
    client_set_link(client, &channel->link);
    channel->state = greeted ? CHANNEL_OPEN : CHANNEL_GREETING;
    channel->input = blob_copy(client->account, input);
    channel->output = *output;
    *output = (struct output){0};
    if (!channel->input || !start_reading(connection))
        return rdzv_fail_nomem("a connection");
    run_buffered_requests_next_turn(connection);
    return RDZV_OK;
}

int connection_descriptor(struct channel *channel)
{
    return connection_of(channel)->fd;
}

void connections_close_all(struct loop *loop)
{
    struct connection *next;

    for (struct connection *each = LIST_FIRST(&loop->connections); each; each = next) {
        next = LIST_NEXT(each, in_loop);
        connection_close(each, false);
    }
}
