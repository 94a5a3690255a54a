/* SPDX-License-Identifier: MIT */
/*
 * The targets "native" and "torch": three peers and an admin talk to the daemon's channels and
 * core. Whatever state they bring about, its journal and its snapshot must load again.
 */
#include "daemon/commands/attach.h"
#include "daemon/core/job.h"
#include "daemon/proto/native.h"
#include "daemon/proto/torch.h"
#include "tests/fuzz/rig.h"

enum {
    ADMIN = 3,
    PEERS
};

/* A step's action is one of these times PEERS, plus the number of the peer. */
enum action {
    SEND_REQUEST, /* An op, flags, an ack and the fields. For PyTorch, as SEND_BYTES. */
    SEND_BYTES,
    SEND_BYTES_FIRST, /* On a new connection, in place of the hello or PyTorch's greeting. */
    CUT,
    WAIT, /* The square of the first byte, in tens of milliseconds. */
    COMPACT,
    RESTART,
    ACTIONS
};

struct peer {
    struct channel channel;
    const struct protocol *protocol;
    bool connected;
    uint8_t number;
    uint64_t connection, last_id;
};

static void ignore_wake(struct channel *channel)
{
    (void)channel;
}

static void check_drop(struct channel *channel, const char *reason)
{
    (void)channel;
    require(reason[0] != '\0');
}

/* One peer never gets to run two requests in a row. */
static bool turn_is_over(struct channel *channel)
{
    return container_of(channel, struct peer, channel)->number == 1;
}

static void cut(struct peer *peer, bool by_peer)
{
    if (peer->connected)
        channel_finish(&peer->channel, by_peer);
    peer->connected = false;
}

static void feed(struct peer *peer, struct rdzv_bytes bytes)
{
    channel_feed(&peer->channel, bytes.data, bytes.size);
}

static void open_channel(struct rig *rig, struct peer *peer)
{
    static const struct channel_owner owner = {
        .wake = ignore_wake, .log_drop = check_drop, .turn_is_over = turn_is_over};
    struct link *link = &peer->channel.link;

    cut(peer, false);
    channel_init(&peer->channel, rig->core, peer->protocol, &owner);
    link->identity.role = ROLE_ADMIN;
    peer->connected = true;
    if (peer->protocol == &native_protocol)
        feed(peer, rdzv_mem(RDZV_CLIENT_MAGIC "\2\0", RDZV_GREETING_SIZE));
    else if (core_attach_torch(job_find(rig->core, rdzv_str(DEFAULT_JOB)), link, "peer") != RDZV_OK)
        channel_close(link);
}

static void introduce(struct peer *peer)
{
    const uint8_t id[RDZV_CLIENT_ID_SIZE] = {peer->number};
    const struct rdzv_hello hello = {
        .client_id = {id, sizeof(id)},
        .connection = ++peer->connection,
        .job = rdzv_str(peer->number == ADMIN ? "" : DEFAULT_JOB),
        .host = rdzv_str("host"),
    };
    struct rdzv_buffer bytes = {0};

    if (peer->protocol == &native_protocol)
        rdzv_wire_request_encode(&bytes,
                                 &(struct rdzv_wire_request){.op = RDZV_OP_HELLO, .hello = hello});
    else
        rdzv_buffer_append(&bytes, TORCH_GREETING, TORCH_GREETING_SIZE);
    feed(peer, rdzv_mem(bytes.data, bytes.size));
    rdzv_buffer_free(&bytes);
}

/* Builds the header here, since a mutation that changes a size seldom fixes the frame's too. */
static void feed_request(struct peer *peer, struct rdzv_bytes fields)
{
    uint8_t frame[RDZV_REQUEST_HEADER_SIZE + UINT8_MAX];

    rdzv_store_u16(frame + 4, take_byte(&fields));
    rdzv_store_u16(frame + 6, take_byte(&fields));
    rdzv_store_u64(frame + 8, ++peer->last_id);
    rdzv_store_u64(frame + 16, take_byte(&fields));
    rdzv_store_u32(frame, (uint32_t)(RDZV_REQUEST_HEADER_SIZE + fields.size));
    memcpy(frame + RDZV_REQUEST_HEADER_SIZE, fields.data, fields.size);
    feed(peer, rdzv_mem(frame, RDZV_REQUEST_HEADER_SIZE + fields.size));
}

static void speak(struct rig *rig, struct peer *peer, enum action action, struct rdzv_bytes bytes)
{
    if (action == SEND_BYTES_FIRST) {
        open_channel(rig, peer);
    } else if (!peer->connected) {
        open_channel(rig, peer);
        introduce(peer);
    }
    if (action == SEND_REQUEST && peer->protocol == &native_protocol)
        feed_request(peer, bytes);
    else
        feed(peer, bytes);
}

static void flush(struct peer *peer)
{
    struct output *output = &peer->channel.output;
    uint8_t scratch[100];

    while (peer->connected && peer->channel.yielded)
        feed(peer, rdzv_str(""));
    while (peer->connected && output->pending > 0) {
        size_t size = output_peek(output, scratch, sizeof(scratch)).size;

        require(size > 0 && size <= output->pending);
        output_consume(output, size);
    }
    if (peer->channel.state == CHANNEL_CLOSING)
        cut(peer, false);
}

static void restart(struct rig *rig, struct peer peers[PEERS])
{
    rig->core->recorder = NULL;
    for (int i = 0; i < PEERS; i++)
        cut(&peers[i], false);
    rig_restart(rig);
}

static void run_step(struct rig *rig, struct peer peers[PEERS], struct step step)
{
    struct peer *peer = &peers[step.action % PEERS];
    enum action action = step.action / PEERS % ACTIONS;
    uint64_t argument = action >= CUT ? take_byte(&step.bytes) : 0;

    if (action == CUT)
        cut(peer, argument % 2);
    else if (action == WAIT)
        rig_advance(rig, argument * argument * 10);
    else if (action == COMPACT)
        rig_compact(rig);
    else if (action == RESTART)
        restart(rig, peers);
    else
        speak(rig, peer, action, step.bytes);
}

static void converse(struct rdzv_bytes input, const struct protocol *protocol)
{
    struct peer peers[PEERS];
    struct step step;
    struct rig rig;

    rig_init(&rig);
    for (int i = 0; i < PEERS; i++)
        peers[i] = (struct peer){.protocol = i == ADMIN ? &native_protocol : protocol,
                                 .number = (uint8_t)i};
    while (take_step(&input, &step)) {
        run_step(&rig, peers, step);
        for (int i = 0; i < PEERS; i++)
            flush(&peers[i]);
    }
    restart(&rig, peers);
    rig_compact(&rig);
    restart(&rig, peers);
    rig_finish(&rig);
}

void fuzz_native(struct rdzv_bytes input)
{
    converse(input, &native_protocol);
}

void fuzz_torch(struct rdzv_bytes input)
{
    converse(input, &torch_protocol);
}
