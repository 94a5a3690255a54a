/* SPDX-License-Identifier: MIT */
/* The simulated clients. */
#include <stdio.h>
#include <stdlib.h>

#include "daemon/core/client.h"
#include "daemon/proto/native.h"
#include "tests/lib/random.h"
#include "tests/sim/sim.h"

static void ignore_wake(struct channel *channel)
{
    (void)channel;
}

static void ignore_drop(struct channel *channel, const char *reason)
{
    (void)channel, (void)reason;
}

static bool turn_is_over(struct channel *channel)
{
    return container_of(channel, struct peer, channel)->sim->short_turns;
}

struct peer *peer_new(struct sim *sim, const char *job)
{
    struct peer *peer = calloc(1, sizeof(*peer));

    ck_assert(peer && sim->peer_count < SIM_PEERS_MAX);
    *peer = (struct peer){.sim = sim, .job = job, .pid = 100 + (uint32_t)sim->peer_count};
    peer->identity.role = ROLE_ADMIN;
    peer->id[0] = (uint8_t)sim->peer_count;
    sim->peers[sim->peer_count++] = peer;
    return peer;
}

struct peer *peer_in(struct sim *sim, const char *job)
{
    struct peer *peer = peer_new(sim, job);

    assert_done(peer_connect(peer));
    return peer;
}

void peer_cut(struct peer *peer, bool by_peer)
{
    if (peer->connected)
        channel_finish(&peer->channel, by_peer);
    peer->connected = false;
    peer->received.size = 0;
}

static size_t next_piece(struct sim *sim, size_t most)
{
    size_t piece =
        sim->piece == SIM_RANDOM_PIECES ? 1 + random_below(&sim->random, 80) : sim->piece;

    return MIN(piece, most);
}

void peer_feed(struct peer *peer, struct rdzv_bytes bytes)
{
    for (size_t done = 0, size; done < bytes.size; done += size) {
        size = next_piece(peer->sim, bytes.size - done);

        /* A copy of exactly that size, so that a sanitizer sees any read past it. */
        uint8_t *piece = malloc(size);
        ck_assert_ptr_nonnull(piece);
        channel_feed(&peer->channel, memcpy(piece, (const uint8_t *)bytes.data + done, size), size);
        free(piece);
    }
}

uint64_t peer_send(struct peer *peer, const struct rdzv_wire_request *request)
{
    struct rdzv_wire_request numbered = *request;
    struct rdzv_buffer frame = {0};

    if (numbered.id == 0 && numbered.op >= RDZV_OP_SET)
        numbered.id = ++peer->last_id;
    numbered.ack = peer->ack;
    rdzv_wire_request_encode(&frame, &numbered);
    peer_feed(peer, rdzv_mem(frame.data, frame.size));
    rdzv_buffer_free(&frame);
    return numbered.id;
}

/* It takes the output in pieces, as a full socket would. */
void peer_drain(struct peer *peer)
{
    struct output *output = &peer->channel.output;
    uint8_t scratch[300];

    while (peer->connected && output->pending > 0) {
        struct rdzv_bytes bytes = output_peek(output, scratch, sizeof(scratch));
        size_t size = next_piece(peer->sim, bytes.size);

        rdzv_buffer_append(&peer->received, bytes.data, size);
        output_consume(output, size);
        if (output->pending == 0)
            channel_feed(&peer->channel, NULL, 0);
    }
}

static bool take_reply(struct peer *peer, struct answer *out)
{
    struct rdzv_buffer *received = &peer->received;

    peer_drain(peer);
    if (received->size == 0)
        return false;

    size_t size = rdzv_load_u32(received->data);
    ck_assert(size >= RDZV_REPLY_HEADER_SIZE && size <= received->size);
    rdzv_wire_reply_decode(received->data, size, &out->header);
    out->status = out->header.status;
    out->number = out->header.number;
    out->size = out->header.body.size;

    size_t kept = MIN(out->size, sizeof(out->text) - 1);
    memcpy(out->text, out->header.body.data, kept);
    out->text[kept] = '\0';
    if (out->header.serial) {
        ck_assert_uint_eq(out->header.serial, peer->ack + 1);
        peer->ack++;
    }
    rdzv_buffer_consume(received, size);
    return true;
}

/* Skips the probe that follows a rank's welcome, which is part of connecting. */
bool peer_poll(struct peer *peer, struct answer *out)
{
    if (!take_reply(peer, out))
        return false;
    if (out->header.kind != RDZV_REPLY_PROBE || !peer->expects_probe)
        return true;
    peer->expects_probe = false;
    return take_reply(peer, out);
}

static bool poll_answer(struct peer *peer, struct answer *out)
{
    while (peer_poll(peer, out)) {
        if (out->header.kind == RDZV_REPLY_ANSWER)
            return true;
    }
    return false;
}

struct answer peer_await(struct peer *peer)
{
    struct answer answer = {0};

    ck_assert_msg(poll_answer(peer, &answer), "peer %u has no answer", peer->pid);
    return answer;
}

bool peer_is_waiting(struct peer *peer)
{
    struct answer answer;

    return !poll_answer(peer, &answer);
}

struct answer peer_call(struct peer *peer, const struct rdzv_wire_request *request)
{
    uint64_t id = peer_send(peer, request);
    struct answer answer = peer_await(peer);

    ck_assert_uint_eq(answer.header.id, id);
    return answer;
}

static void take_welcome(struct peer *peer, const struct answer *answer)
{
    struct rdzv_welcome welcome;
    struct rdzv_bytes id;

    ck_assert(rdzv_welcome_decode(rdzv_mem(answer->text, MIN(answer->size, sizeof(answer->text))),
                                  &welcome));
    ck_assert_uint_le(welcome.held.count, SIM_HELD_MAX);
    peer->instance = welcome.instance;
    for (peer->held_count = 0; rdzv_item_next(&welcome.held.encoded, &id);) {
        ck_assert_uint_eq(id.size, sizeof(uint64_t));
        peer->held[peer->held_count++] = rdzv_load_u64(id.data);
    }
}

struct answer peer_connect(struct peer *peer)
{
    static const struct channel_owner owner = {
        .wake = ignore_wake, .log_drop = ignore_drop, .turn_is_over = turn_is_over};
    uint8_t greeting[RDZV_GREETING_SIZE];

    peer_cut(peer, false);
    channel_init(&peer->channel, peer->sim->core, &native_protocol, &owner);
    peer->channel.link.identity = peer->identity;
    peer->connected = true;
    rdzv_greeting_encode(greeting, RDZV_CLIENT_MAGIC, RDZV_PROTOCOL_VERSION);
    peer_feed(peer, rdzv_mem(greeting, sizeof(greeting)));
    peer_send(peer, REQUEST(HELLO, .hello = {
                                       .client_id = {peer->id, sizeof(peer->id)},
                                       .connection = ++peer->connection,
                                       .instance = peer->instance,
                                       .peer_timeout_ms = peer->peer_timeout_ms,
                                       .job = rdzv_str(peer->job),
                                       .host = rdzv_str(peer->host ? peer->host : "host"),
                                       .pid = peer->pid,
                                   }));

    const struct client *client = peer->channel.link.client;
    peer->expects_probe = client && !TAILQ_EMPTY(&client->members);
    peer_drain(peer);
    ck_assert_mem_eq(peer->received.data, RDZV_DAEMON_MAGIC, RDZV_MAGIC_SIZE);
    rdzv_buffer_consume(&peer->received, RDZV_GREETING_SIZE);

    struct answer answer = peer_await(peer);
    if (answer.status == RDZV_OK)
        take_welcome(peer, &answer);
    return answer;
}

void peer_join(struct peer *peer, struct rdzv_join join)
{
    if (!join.name.data)
        join.name = rdzv_str("world");
    peer_send(peer, REQUEST(JOIN, .timeout_ms = RDZV_NEVER, .join = join));
}

struct rdzv_membership peer_await_membership(struct peer *peer)
{
    struct answer answer = peer_await(peer);

    ck_assert_msg(answer.status == RDZV_OK, "%s", answer.text);
    ck_assert(rdzv_membership_decode(rdzv_mem(answer.text, answer.size), &peer->membership));
    return peer->membership;
}

void peer_enter_barrier(struct peer *peer, uint64_t timeout_ms)
{
    peer_send(peer, REQUEST(BARRIER, .timeout_ms = timeout_ms, .group = peer->membership.group));
}

void sim_form_group(struct sim *sim, struct peer **ranks, int size)
{
    for (int rank = 0; rank < size; rank++) {
        ranks[rank] = peer_in(sim, "job");
        peer_join(ranks[rank], (struct rdzv_join){.rank = rank, .size = (uint32_t)size});
    }
    for (int rank = 0; rank < size; rank++)
        peer_await_membership(ranks[rank]);
}

struct rdzv_list list_of(const char *const *items)
{
    static uint8_t room[4096];
    struct rdzv_buffer encoded = {.data = room, .capacity = sizeof(room)};
    uint32_t count = 0;

    for (; items[count]; count++) {
        ck_assert_uint_lt(encoded.size + strlen(items[count]) + 4, sizeof(room));
        rdzv_item_encode(&encoded, rdzv_str(items[count]));
    }
    return (struct rdzv_list){count, {room, encoded.size}};
}
