/* SPDX-License-Identifier: MIT */
/*
 * Each connection has one stream, and ends with it: librdzv then resumes as after any break. The
 * relay closes a connection that it does not serve, and the client dials the daemon itself.
 */
#include "relay/native.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <unistd.h>

#include "relay/downstream.h"
#include "relay/events.h"

enum {
    VIA_RELAY_SIZE = RDZV_REQUEST_HEADER_SIZE + 4 + RDZV_RELAY_DIGEST_SIZE + 8,
    HELLO_OFFSET = RDZV_GREETING_SIZE + VIA_RELAY_SIZE,
    PREFACE_MAX = HELLO_OFFSET + RDZV_HELLO_MAX,
};

struct native_client {
    struct relay *relay;
    struct downstream socket;
    struct stream stream;
    struct rdzv_buffer preface; /* The greeting, VIA_RELAY and HELLO, as far as they have come. */
    bool was_told;              /* It has been sent RELAYED. */
    struct batch_client batching;
};

static void free_client(struct downstream *socket)
{
    struct native_client *client = container_of(socket, struct native_client, socket);

    stream_finish(&client->stream);
    downstream_close(&client->socket);
    rdzv_buffer_free(&client->preface);
    free(client);
}

static bool serves(const struct relay *relay, const struct rdzv_wire_request *via,
                   const struct rdzv_wire_request *hello)
{
    return via->op == RDZV_OP_VIA_RELAY && via->value.size == sizeof(relay->digest) &&
           CRYPTO_memcmp(via->value.data, relay->digest, sizeof(relay->digest)) == 0 &&
           hello->op == RDZV_OP_HELLO &&
           (hello->hello.job.size == 0 || relay_serves(relay, hello->hello.job));
}

/* Opens the stream once the preface is whole. Here and below, false closes the client. */
static bool take_preface(struct native_client *client)
{
    struct rdzv_buffer *preface = &client->preface;
    struct rdzv_wire_request via, hello;
    uint8_t greeting[RDZV_GREETING_SIZE];

    rdzv_greeting_encode(greeting, RDZV_CLIENT_MAGIC, RDZV_PROTOCOL_VERSION);
    if (preface->failed ||
        memcmp(preface->data, greeting, MIN(preface->size, sizeof(greeting))) != 0)
        return false;
    if (preface->size < HELLO_OFFSET + RDZV_REQUEST_HEADER_SIZE)
        return true;

    const uint8_t *via_frame = preface->data + RDZV_GREETING_SIZE;
    size_t hello_size = rdzv_load_u32(preface->data + HELLO_OFFSET);
    if (rdzv_load_u32(via_frame) != VIA_RELAY_SIZE || hello_size < RDZV_REQUEST_HEADER_SIZE ||
        hello_size > RDZV_HELLO_MAX)
        return false;
    if (preface->size < HELLO_OFFSET + hello_size)
        return true;
    if (rdzv_wire_request_decode(via_frame, VIA_RELAY_SIZE, &via) != RDZV_OK ||
        rdzv_wire_request_decode(preface->data + HELLO_OFFSET, hello_size, &hello) != RDZV_OK ||
        !serves(client->relay, &via, &hello))
        return false;

    upstream_suspect(&client->relay->mux.upstream, (uint64_t)via.number);
    rdzv_buffer_consume(preface, HELLO_OFFSET);
    stream_connect(&client->stream, preface);
    rdzv_greeting_encode(greeting, RDZV_DAEMON_MAGIC, RDZV_PROTOCOL_VERSION);
    return evbuffer_add(client->stream.input, greeting, sizeof(greeting)) == 0;
}

static bool read_preface(struct native_client *client)
{
    uint8_t *scratch = client->relay->scratch;
    size_t size = downstream_read(&client->socket, scratch, PREFACE_MAX - client->preface.size);

    rdzv_buffer_append(&client->preface, scratch, size);
    return size > 0 ? take_preface(client) : !client->socket.has_ended;
}

static void forward_input(struct native_client *client)
{
    struct relay *relay = client->relay;
    size_t room = stream_room(&client->stream);
    size_t size = room > 0 ? downstream_read(&client->socket, relay->scratch, room) : 0;
    struct rdzv_bytes bytes = {relay->scratch, size};

    if (size > 0)
        stream_write(&client->stream, bytes,
                     batch_note_request(&relay->batch, &client->batching, bytes, rdzv_now_ms()));
    if (client->socket.has_ended)
        stream_end(&client->stream);
}

static bool read_input(struct native_client *client)
{
    if (client->stream.state == STREAM_IDLE)
        return read_preface(client);
    /* A client sends nothing until it is welcomed, so it has given up. */
    if (client->stream.state == STREAM_WAITING)
        return false;
    forward_input(client);
    return true;
}

/* It precedes the daemon's bytes, which cannot come in the turn that opens the stream. */
static bool send_relayed(struct native_client *client)
{
    const struct upstream *upstream = &client->relay->mux.upstream;
    struct rdzv_wire_reply event = {.kind = RDZV_REPLY_RELAYED};
    uint8_t header[RDZV_REPLY_HEADER_SIZE];
    struct rdzv_sockaddr source;

    client->was_told = true;
    if (client->stream.state == STREAM_OPEN) {
        rdzv_transport_source(&upstream->link->transport, &source);
        event.body = rdzv_mem(&source.any, source.size);
    } else if (client->stream.state == STREAM_UNCONNECTED &&
               upstream->failure.status == RDZV_ERR_UNREACHABLE) {
        event.status = RDZV_ERR_UNREACHABLE;
        event.number = upstream->failure.error_number;
        event.body = rdzv_str(upstream->failure.message);
    } else {
        return true; /* The daemon has refused the relay. The client will ask for itself. */
    }
    rdzv_wire_reply_encode_header(header, &event);
    return evbuffer_add(client->stream.input, header, sizeof(header)) == 0 &&
           evbuffer_add(client->stream.input, event.body.data, event.body.size) == 0;
}

static bool serve(struct native_client *client, short what)
{
    struct stream *stream = &client->stream;

    if ((what & EV_READ) && !read_input(client))
        return false;
    if (stream->state >= STREAM_OPEN && !client->was_told && !send_relayed(client))
        return false;
    if (evbuffer_get_length(stream->input) > 0)
        batch_note_reply(&client->relay->batch, &client->batching);
    downstream_write(&client->socket, stream->input);

    size_t unsent = evbuffer_get_length(stream->input);
    stream_credit(stream, unsent);
    return stream->state <= STREAM_OPEN &&
           downstream_watch(&client->socket, stream->state < STREAM_OPEN || stream_room(stream) > 0,
                            unsent > 0);
}

static void on_event(evutil_socket_t fd, short what, void *context)
{
    struct native_client *client = context;

    (void)fd;
    /* Only the wait for a preface has a timeout. */
    if (((what & EV_TIMEOUT) && client->stream.state == STREAM_IDLE) || !serve(client, what))
        free_client(&client->socket);
}

void native_accept(void *context, const struct peer *peer)
{
    struct relay *relay = context;
    struct native_client *client = NULL;
    uid_t user;

    if (rdzv_peer_user(&relay->peer_finder.users, peer->fd, &peer->address, &user) ==
            RDZV_PEER_KNOWN &&
        rdzv_is_us_or_root(user))
        client = calloc(1, sizeof(*client));
    if (!client) {
        close(peer->fd);
        return;
    }
    client->relay = relay;
    client->socket.abandon = free_client;
    if (!downstream_open(&client->socket, relay, peer->fd, on_event, client) ||
        !stream_init(&client->stream, &relay->mux, on_event, client) ||
        !timer_start(client->stream.changed, rdzv_now_ms() + RDZV_WELCOME_TIMEOUT_MS) ||
        !serve(client, EV_READ))
        free_client(&client->socket);
}
