/* SPDX-License-Identifier: MIT */
/*
 * Credits take the place of a socket's buffers: a stream that has none is blocked, and one that
 * must pause gives none back. So neither direction of one stream can hold up another stream.
 */
#include "daemon/net/stream.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/error.h"
#include "common/relay.h"
#include "daemon/core/client.h"
#include "daemon/proto/native.h"

enum {
    SHARED_SIZE_MIN = 4096,
    SHARED_KEEP_MS = 1000,
    /* A value, the saved reply of a wait for it, and the output that it is queued in. */
    REFERENCES_OF_ONE_READER = 3,
    /* A job that is far past its quota must still admit the clients that come to delete. */
    STREAMS_BEYOND_QUOTA = 64,
};

struct stream {
    struct connection connection;
    struct mux *mux;
    struct table_link by_id;
    uint64_t id;
    int64_t credit;      /* What we may still send. A shared reply can make it negative. */
    uint32_t uncredited; /* What we have received, and not given back as credit. */
    bool has_ended;      /* The relay has closed it. Its buffered requests still run. */
};

static struct stream *stream_of(const struct connection *connection)
{
    return container_of(connection, struct stream, connection);
}

static void notify(struct mux *mux, struct reply event)
{
    struct link *link = &mux->carrier->channel.link;

    if (!mux->is_finished)
        link->ops->deliver(link, &event);
}

static void on_shared_timer(struct timer *timer)
{
    struct mux *mux = container_of(timer, struct mux, shared_timer);

    blob_unref(mux->shared);
    mux->shared = NULL;
    notify(mux, (struct reply){.kind = RDZV_REPLY_SHARE});
}

/*
 * Whether other streams may want the same bytes. A shared reply goes in one piece and beyond the
 * credit, so a large one must show that it has several readers.
 */
static bool is_worth_sharing(const struct blob *blob)
{
    return blob->size >= SHARED_SIZE_MIN &&
           blob->references > (blob->size > RDZV_STREAM_WINDOW ? REFERENCES_OF_ONE_READER : 1);
}

/* Our reference keeps the blob from being changed, so its address identifies its bytes. */
static void send_shared(struct stream *stream, struct blob *blob)
{
    struct mux *mux = stream->mux;
    struct loop *loop = stream->connection.loop;

    if (blob != mux->shared) {
        blob_unref(mux->shared);
        mux->shared = blob_ref(blob);
        notify(mux, (struct reply){.kind = RDZV_REPLY_SHARE, .body = blob});
    }
    timer_set(&loop->timers, &mux->shared_timer, loop->core->now_ms + SHARED_KEEP_MS);
    notify(mux, (struct reply){.kind = RDZV_REPLY_STREAM_SHARED, .id = stream->id});
}

/* Moves the next piece of the output to the carrier's, and returns its size. */
static size_t send_piece(struct stream *stream, size_t most)
{
    const struct output *output = &stream->connection.channel.output;
    struct blob *first = output->segments[output->first].blob;
    uint8_t *scratch = stream->connection.loop->scratch;
    size_t limit = MIN(MIN(most, (size_t)stream->credit), LOOP_SCRATCH_SIZE);
    size_t size = output_size_before(output, limit, is_worth_sharing);

    if (size == 0 && first->size <= most) {
        send_shared(stream, first);
        return first->size;
    }
    size = size > 0 ? size : limit;

    struct rdzv_bytes bytes = output_peek(output, scratch, size);
    bytes.size = MIN(bytes.size, size);
    channel_send_frame(
        &stream->mux->carrier->channel,
        &(struct rdzv_wire_reply){.kind = RDZV_REPLY_STREAM_DATA, .id = stream->id, .body = bytes});
    return bytes.size;
}

static ssize_t transmit(struct connection *connection, size_t most)
{
    struct stream *stream = stream_of(connection);
    size_t sent = 0;

    if (stream->has_ended) {
        output_consume(&connection->channel.output, most);
        return (ssize_t)most;
    }
    while (sent < most && stream->credit > 0) {
        size_t size = send_piece(stream, most - sent);

        output_consume(&connection->channel.output, size);
        stream->credit -= (int64_t)size;
        sent += size;
    }
    return (ssize_t)sent;
}

/* The relay pushes a stream's bytes, so the only thing to find here is the stream's end. */
static bool receive(struct connection *connection)
{
    if (stream_of(connection)->has_ended)
        connection_end_input(connection);
    else
        connection_flush_soon(connection);
    return false;
}

static bool owes_credit(const struct stream *stream)
{
    return stream->uncredited >= RDZV_STREAM_WINDOW / 2;
}

static bool watch(struct connection *connection, bool is_reading, bool is_blocked)
{
    struct stream *stream = stream_of(connection);

    connection->is_reading = is_reading;
    connection->is_blocked = is_blocked;
    if (is_reading && stream->has_ended) {
        connection_run_soon(connection);
    } else if (is_reading && owes_credit(stream) && !connection->channel.yielded) {
        notify(stream->mux, (struct reply){.kind = RDZV_REPLY_STREAM_CREDIT,
                                           .id = stream->id,
                                           .number = stream->uncredited});
        stream->uncredited = 0;
    }
    return true;
}

/* A busy relay always has unread input, which must not hide a silent rank among its others. */
static bool has_input(const struct connection *connection, uint64_t due_ms)
{
    const struct mux *mux = stream_of(connection)->mux;

    return mux->heard_ms <= due_ms && connection_is_unread(mux->carrier, due_ms);
}

static void name_peer(const struct connection *connection, char out[CONNECTION_PEER_MAX])
{
    const struct connection *carrier = stream_of(connection)->mux->carrier;
    char relay[CONNECTION_PEER_MAX];

    carrier->transport->name_peer(carrier, relay);
    snprintf(out, CONNECTION_PEER_MAX, "a client of %.43s", relay);
}

static void release(struct connection *connection, bool by_peer)
{
    struct stream *stream = stream_of(connection);

    (void)by_peer;
    notify(stream->mux, (struct reply){.kind = RDZV_REPLY_STREAM_CLOSE, .id = stream->id});
    table_remove(&stream->mux->streams, &stream->by_id);
    account_free(stream);
}

static uint64_t hash_of(const struct mux *mux, uint64_t id)
{
    return siphash(&mux->carrier->loop->core->secret, rdzv_mem(&id, sizeof(id)));
}

static struct stream *find_stream(struct mux *mux, uint64_t id)
{
    struct table_link *link;

    TABLE_FOREACH_MATCH (link, &mux->streams, hash_of(mux, id)) {
        struct stream *stream = container_of(link, struct stream, by_id);

        if (stream->id == id)
            return stream;
    }
    return NULL;
}

static enum rdzv_status feed(struct stream *stream, struct rdzv_bytes bytes)
{
    if (stream->has_ended || bytes.size > RDZV_STREAM_WINDOW - stream->uncredited)
        return rdzv_fail(RDZV_ERR_PROTOCOL, "the relay sent stream %" PRIu64 " more than it may",
                         stream->id);
    stream->uncredited += (uint32_t)bytes.size;
    connection_feed(&stream->connection, bytes.data, bytes.size);
    if (owes_credit(stream))
        connection_flush_soon(&stream->connection);
    return RDZV_OK;
}

/* A stream opens with its whole hello. So at once it is under a job's limits, or about to close. */
static enum rdzv_status open_stream(struct mux *mux, uint64_t id, struct rdzv_bytes hello)
{
    static const struct transport transport = {receive,   transmit, watch, has_input,
                                               name_peer, release,  NULL};
    struct connection *carrier = mux->carrier;
    struct account *account = channel_account(&carrier->channel);
    bool is_refused = mux->streams.count >= STREAMS_BEYOND_QUOTA && account_is_overdrawn(account);
    struct stream *stream = is_refused ? NULL : account_alloc(account, sizeof(*stream));

    if (!stream) {
        notify(mux, (struct reply){.kind = RDZV_REPLY_STREAM_CLOSE, .id = id});
        return RDZV_OK;
    }

    struct channel *channel = &stream->connection.channel;
    *stream = (struct stream){.mux = mux, .id = id, .credit = RDZV_STREAM_WINDOW};
    table_insert(&mux->streams, &stream->by_id, hash_of(mux, id));
    connection_init(&stream->connection, carrier->loop, &native_protocol, &transport);
    stream->connection.is_reading = true;
    channel->link.identity = carrier->channel.link.identity;
    channel->version = carrier->channel.version;
    channel->state = CHANNEL_HELLO;

    enum rdzv_status status = feed(stream, hello);
    if (channel->state == CHANNEL_HELLO) {
        rdzv_set_errmsg("its stream did not open with a whole hello");
        channel_reject(channel);
    }
    /* In one flow, the streams' last words leave before the carrier closes at the job's end. */
    stream->connection.relayed_flow = connection_flow(&stream->connection);
    if (stream->connection.relayed_flow != 0)
        carrier->relayed_flow = stream->connection.relayed_flow;
    return status;
}

static enum rdzv_status add_credit(struct stream *stream, int64_t credit)
{
    if (credit <= 0 || credit > RDZV_STREAM_WINDOW - stream->credit)
        return rdzv_fail(RDZV_ERR_PROTOCOL,
                         "the relay gave stream %" PRIu64 " a credit of %" PRId64
                         ", which it has not used",
                         stream->id, credit);
    stream->credit += credit;
    if (stream->connection.is_blocked) {
        /* The client is reading, so it is alive, though its heartbeats may not have run. */
        own_delay_excuse_silence(&stream->connection.channel.link);
        stream->connection.is_blocked = false;
        connection_flush_soon(&stream->connection);
    }
    return RDZV_OK;
}

static void end_stream(struct stream *stream)
{
    stream->has_ended = true;
    stream->connection.is_blocked = false;
    connection_flush_soon(&stream->connection);
    if (!stream->connection.channel.input)
        connection_end_input(&stream->connection);
}

enum rdzv_status streams_run(struct mux *mux, const struct rdzv_wire_request *request)
{
    struct stream *stream = find_stream(mux, request->id);

    mux->heard_ms = mux->carrier->loop->core->now_ms;
    if (request->op == RDZV_OP_STREAM_OPEN)
        return stream ? rdzv_fail(RDZV_ERR_PROTOCOL, "the relay opened stream %" PRIu64 " twice",
                                  request->id)
                      : open_stream(mux, request->id, request->value);
    /* The request has crossed our close. */
    if (!stream)
        return RDZV_OK;
    if (request->op == RDZV_OP_STREAM_DATA)
        return feed(stream, request->value);
    if (request->op == RDZV_OP_STREAM_CREDIT)
        return add_credit(stream, request->number);
    end_stream(stream);
    return RDZV_OK;
}

void streams_init(struct mux *mux, struct connection *carrier)
{
    mux->carrier = carrier;
    mux->shared_timer.fire = on_shared_timer;
}

void streams_finish(struct mux *mux, bool by_peer)
{
    struct table_link *next;

    mux->is_finished = true;
    for (struct table_link *link = table_walk(&mux->streams, NULL); link; link = next) {
        next = table_walk(&mux->streams, link);
        connection_close(&container_of(link, struct stream, by_id)->connection, by_peer);
    }
    timer_stop(&mux->carrier->loop->timers, &mux->shared_timer);
    blob_unref(mux->shared);
}
