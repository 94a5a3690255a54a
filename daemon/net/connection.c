/* SPDX-License-Identifier: MIT */
/* A connection waits in one fair queue for a large read, and in another to write its replies. */
#include "daemon/net/connection.h"

#include <errno.h>

#include "common/clock.h"
#include "daemon/commands/attach.h"
#include "daemon/core/client.h"
#include "daemon/core/job.h"

enum {
    LONG_STEP_MS = 2 * LOOP_SLICE_MS
};

uint64_t connection_flow(const struct connection *connection)
{
    const struct client *client = connection->channel.link.client;

    return client && client->job ? own_delay_flow_of(client->job) : connection->relayed_flow;
}

void connection_run_soon(struct connection *connection)
{
    if (!fair_queue_contains(&connection->in_to_run))
        connection->in_to_run.queued_ms = connection->loop->core->now_ms;
    fair_queue_add(&connection->loop->to_run, &connection->in_to_run, connection_flow(connection));
}

void connection_flush_soon(struct connection *connection)
{
    fair_queue_add(&connection->loop->to_flush, &connection->in_to_flush,
                   connection_flow(connection));
}

static void wake(struct channel *channel)
{
    connection_flush_soon(connection_of(channel));
}

static void log_drop(struct channel *channel, const char *reason)
{
    struct connection *connection = connection_of(channel);
    const struct client *client = channel->link.client;
    char peer[CONNECTION_PEER_MAX];

    if (channel->protocol->has_torch_framing || (client && client->has_torch_keys))
        channel->core->counters.torch_connections_dropped++;
    else
        channel->core->counters.connections_dropped++;
    connection->transport->name_peer(connection, peer);
    log_ratelimited(connection->loop->logger, channel->core->now_ms, "dropped %s: %s", peer,
                    reason);
}

static bool turn_is_over(struct channel *channel)
{
    return rdzv_now_ms() - connection_of(channel)->loop->clock_ms >= LOOP_SLICE_MS;
}

/* The delay is the daemon's, unless the connection is blocked: then the peer is a slow reader. */
static bool is_kept_waiting(const struct connection *connection)
{
    return fair_queue_contains(&connection->in_to_run) ||
           ((!connection->is_reading || sync_wait_is_pending(&connection->sync_wait)) &&
            !connection->is_blocked);
}

static bool channel_is_kept_waiting(struct channel *channel)
{
    return is_kept_waiting(connection_of(channel));
}

bool connection_is_unread(const struct connection *connection, uint64_t due_ms)
{
    return is_kept_waiting(connection) ||
           (connection->is_reading && connection->transport->has_input(connection, due_ms));
}

static void run_for_relay(struct channel *channel, const struct rdzv_wire_request *request)
{
    struct connection *connection = connection_of(channel);

    connection->transport->run_for_relay(connection, request);
}

void connection_init(struct connection *connection, struct loop *loop,
                     const struct protocol *protocol, const struct transport *transport)
{
    static const struct channel_owner owner = {
        .wake = wake,
        .log_drop = log_drop,
        .turn_is_over = turn_is_over,
        .is_kept_waiting = channel_is_kept_waiting,
        .run_for_relay = run_for_relay,
    };

    connection->loop = loop;
    connection->transport = transport;
    channel_init(&connection->channel, loop->core, protocol, &owner);
    connection->channel.may_be_relay = transport->run_for_relay != NULL;
}

void connection_close(struct connection *connection, bool by_peer)
{
    struct loop *loop = connection->loop;

    if (sync_wait_is_pending(&connection->sync_wait))
        own_delay_excuse_sync_wait(loop, &connection->channel.link);
    channel_finish(&connection->channel, by_peer);
    fair_queue_remove(&loop->to_run, &connection->in_to_run);
    fair_queue_remove(&loop->to_flush, &connection->in_to_flush);
    sync_wait_drop(&loop->sync_waits, &connection->sync_wait);
    connection->transport->release(connection, by_peer);
}

/* A reset shows that the peer has closed. Other errors may be the network's fault. */
void connection_close_on_error(struct connection *connection)
{
    connection_close(connection, errno == ECONNRESET || errno == EPIPE);
}

/*
 * A queued connection pauses too. Polling is level-triggered, so N queued connections would cost
 * O(N²) wake-ups.
 */
bool connection_must_pause(const struct connection *connection)
{
    return fair_queue_contains(&connection->in_to_run) ||
           channel_is_backed_up(&connection->channel) ||
           sync_wait_pauses_input(&connection->channel);
}

/* After a half-close, the peer still gets the replies that are waiting for the journal. */
void connection_end_input(struct connection *connection)
{
    if (sync_wait_is_pending(&connection->sync_wait)) {
        own_delay_excuse_sync_wait(connection->loop, &connection->channel.link);
        core_detach(&connection->channel.link, true);
        channel_close(&connection->channel.link);
    } else {
        connection_close(connection, true);
    }
}

void connection_feed(struct connection *connection, const uint8_t *bytes, size_t size)
{
    struct channel *channel = &connection->channel;

    if (size > 0)
        channel_feed(channel, bytes, size);
    /* Even with nothing to send, a flush must pause, resume or requeue the connection. */
    if (channel->yielded || channel_is_backed_up(channel) || !connection->is_reading)
        connection_flush_soon(connection);
}

/* Returns whether the channel was fed. If not, the connection may have been freed. */
static bool run(struct connection *connection)
{
    struct channel *channel = &connection->channel;

    if (connection->skips_a_turn) {
        connection->skips_a_turn = false;
        connection_flush_soon(connection);
        return false;
    }
    if (connection->has_buffered_requests || channel->yielded) {
        connection->has_buffered_requests = false;
        channel_feed(channel, NULL, 0);
        connection_flush_soon(connection);
        return true;
    }
    return connection->transport->receive(connection);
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

/* False on an error, with errno set. */
static bool write_some(struct connection *connection)
{
    const struct output *output = &connection->channel.output;
    size_t most = MIN(connection->sync_wait.sendable, output->pending);

    if (connection->is_blocked || output->failed || most == 0)
        return true;

    ssize_t sent = connection->transport->transmit(connection, most);
    if (sent > 0)
        connection->sync_wait.sendable -= (size_t)sent;
    return sent >= 0;
}

void connection_flush(struct connection *connection)
{
    struct channel *channel = &connection->channel;
    bool was_backed_up = channel_is_backed_up(channel);

    if (is_kept_waiting(connection))
        own_delay_excuse_silence(&channel->link);
    sync_wait_update(&connection->loop->sync_waits, &connection->sync_wait, channel);
    if (!write_some(connection)) {
        connection_close_on_error(connection);
        return;
    }
    /* Replies that wait for the journal do not make the peer a slow reader. */
    if (connection->sync_wait.sendable > 0 || !sync_wait_is_pending(&connection->sync_wait))
        channel_check_backlog(channel);
    if (channel->state == CHANNEL_CLOSING) {
        if (sync_wait_is_pending(&connection->sync_wait))
            connection->transport->watch(connection, false, connection->is_blocked);
        else
            connection_close(connection, false);
        return;
    }
    /* A paused connection still notices a disconnect, at its next read or write. */
    if (!connection->transport->watch(connection, !connection_must_pause(connection),
                                      connection->is_blocked || connection->sync_wait.sendable)) {
        log_drop(channel, "the event loop could not watch it");
        connection_close(connection, false);
        return;
    }
    /* The requests do not run at once, because this phase of the turn is for writing. */
    if ((was_backed_up || channel->yielded || connection->has_buffered_requests) &&
        !channel_is_backed_up(channel)) {
        connection->has_buffered_requests = true;
        connection_run_soon(connection);
    }
}

bool connections_flush_one(struct loop *loop)
{
    struct fair_queue_entry *entry = fair_queue_take(&loop->to_flush);

    if (!entry)
        return false;
    connection_flush(container_of(entry, struct connection, in_to_flush));
    loop_read_clock(loop);
    return true;
}

static void on_release(struct sync_wait *wait)
{
    struct connection *connection = container_of(wait, struct connection, sync_wait);

    if (!connection->is_blocked)
        own_delay_excuse_sync_wait(connection->loop, &connection->channel.link);
    connection_flush_soon(connection);
}

void connections_release(struct loop *loop)
{
    sync_waits_release(&loop->sync_waits, loop->core->recorder, on_release);
}
