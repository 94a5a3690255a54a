/* SPDX-License-Identifier: MIT */
/*
 * The target "streams": two relays, with four streams each, talk to the daemon's real loop. The
 * daemon must keep to each stream's credit, and send it whole frames. Whatever the streams carry,
 * it must not drop a relay that keeps to the protocol. The first byte sets the speed of the clock.
 */
#include "common/error.h"
#include "common/relay.h"
#include "daemon/core/job.h"
#include "daemon/net/socket.h"
#include "tests/fuzz/clock.h"
#include "tests/fuzz/compose.h"
#include "tests/fuzz/endpoint.h"

enum {
    RELAYS = 2,
    STREAMS = 4,
    FIRST_RELAY_ID = RELAYS * STREAMS, /* The lower client IDs are the streams'. */
    DATA_MAX = RDZV_RELAY_FRAME_MAX - RDZV_REQUEST_HEADER_SIZE - sizeof(uint32_t),
    PEER_TIMEOUT_MS = 24 * 60 * 60 * 1000, /* Outlasts the waits of any input. */
    WAIT_UNIT_MS = 100,
    /* With this bit in its action, a step reaches the daemon together with the next. */
    BATCH_BIT = 0x80,
};

/* A step's action is one of these times the number of all streams, plus the number of one. */
enum action {
    SEND_REQUEST, /* See compose.h. */
    SEND_BYTES,
    OPEN, /* The hello's flags, its job, a change to its client ID, and bytes to leave out. */
    CLOSE,
    STALL,      /* Stop or resume giving credit. With an odd byte, the relay's reading instead. */
    TAKE_NAME,  /* A job and a name. */
    SEND_NOTE,  /* A name and a message. */
    SEND_FRAME, /* Outside any stream, with the stream's ID. */
    SEND_FRAME_BYTES,
    RECONNECT, /* A change to the hello's flags, a job, and whether it has only a job's token. */
    WAIT,
    SET_DISK, /* Whether the journal stalls, and whether it is backed up. */
    ACTIONS
};

struct fake_stream {
    uint64_t id; /* 0 while it is closed. */
    bool is_torch, is_stalled, is_ending;
    uint64_t last_request;
    size_t credit, uncredited;
    struct rdzv_buffer input, output;
};

struct fake_relay {
    struct endpoint socket;
    uint8_t client;
    bool is_greeted;
    bool is_at_fault; /* It has given the daemon a reason to drop it. */
    struct rdzv_buffer shared;
    struct fake_stream streams[STREAMS];
};

struct cluster {
    struct settings settings;
    struct logger logger;
    struct recorder recorder;
    bool disk_is_stalled;
    struct loop *loop;
    struct fake_relay relays[RELAYS];
    uint64_t last_number; /* Of connections and streams alike. */
};

static enum rdzv_status reserve(struct recorder *recorder, size_t size, bool frees)
{
    (void)recorder, (void)size, (void)frees;
    return RDZV_OK;
}

static void record(struct recorder *recorder, const struct record *command)
{
    (void)command;
    recorder->last_batch++;
}

static enum rdzv_status commit(struct recorder *recorder)
{
    if (!container_of(recorder, struct cluster, recorder)->disk_is_stalled)
        recorder->stored_batch = recorder->last_batch;
    return RDZV_OK;
}

static enum rdzv_status open_no_port(struct core_host *host, struct job *job, uint16_t *port)
{
    (void)host, (void)job;
    *port = 0;
    return rdzv_fail(RDZV_ERR_LIMIT, "no port is free");
}

static void send_frame(struct fake_relay *relay, struct rdzv_wire_request frame)
{
    rdzv_wire_request_encode(&relay->socket.output, &frame);
}

static void forget_stream(struct fake_stream *stream)
{
    rdzv_buffer_free(&stream->input);
    rdzv_buffer_free(&stream->output);
    *stream = (struct fake_stream){0};
}

static void disconnect(struct fake_relay *relay)
{
    endpoint_close(&relay->socket);
    rdzv_buffer_free(&relay->shared);
    for (int i = 0; i < STREAMS; i++)
        forget_stream(&relay->streams[i]);
    relay->is_greeted = relay->is_at_fault = false;
}

static void reconnect(struct cluster *cluster, struct fake_relay *relay, struct rdzv_bytes choices)
{
    const struct job *job = job_find(cluster->loop->core, rdzv_str(DEFAULT_JOB));
    uint16_t flags = RDZV_FLAG_RELAY ^ take_byte(&choices);
    struct rdzv_hello hello = {.connection = ++cluster->last_number,
                               .peer_timeout_ms = PEER_TIMEOUT_MS};

    disconnect(relay);

    const struct rdzv_sockaddr local = {.local.sun_family = AF_UNIX};
    struct channel *channel =
        socket_open(cluster->loop, endpoint_pair(&relay->socket), &local, NULL);
    require(channel);
    hello.job = take_byte(&choices) % 2 ? rdzv_str(DEFAULT_JOB) : rdzv_str("");
    relay->is_at_fault = flags != RDZV_FLAG_RELAY || hello.job.size > 0;

    /* A client's credential cannot change, so the token goes with an ID of its own. */
    uint8_t client = relay->client;
    if (take_byte(&choices) % 2) {
        channel->link.identity = (struct identity){ROLE_JOB, job->instance};
        client += RELAYS;
    }
    rdzv_buffer_append(&relay->socket.output, RDZV_CLIENT_MAGIC "\2\0", RDZV_GREETING_SIZE);
    compose_hello(&relay->socket.output, client, flags, hello);
}

static void open_stream(struct cluster *cluster, unsigned number, struct rdzv_bytes choices)
{
    struct fake_relay *relay = &cluster->relays[number / STREAMS];
    struct fake_stream *stream = &relay->streams[number % STREAMS];
    uint16_t flags = take_byte(&choices);
    const struct rdzv_hello fields = {.connection = ++cluster->last_number,
                                      .job = compose_job(take_byte(&choices))};
    uint8_t client = (uint8_t)(number ^ take_byte(&choices));
    struct rdzv_buffer hello = {0};

    /* A stream that has a relay's client ID takes over that relay's session. */
    if (client >= FIRST_RELAY_ID)
        cluster->relays[client % RELAYS].is_at_fault = true;
    compose_hello(&hello, client, flags, fields);

    size_t missing = take_byte(&choices);
    hello.size -= MIN(missing, hello.size);
    forget_stream(stream);
    *stream = (struct fake_stream){.id = fields.connection,
                                   .is_torch = flags & RDZV_FLAG_TORCH,
                                   .credit = RDZV_STREAM_WINDOW - hello.size};
    send_frame(relay, (struct rdzv_wire_request){.op = RDZV_OP_STREAM_OPEN,
                                                 .id = stream->id,
                                                 .value = {hello.data, hello.size}});
    rdzv_buffer_free(&hello);
}

static void send_for_stream(struct fake_relay *relay, struct fake_stream *stream)
{
    struct rdzv_buffer *output = &stream->output;

    for (size_t size; (size = MIN(MIN(output->size, stream->credit), DATA_MAX)) > 0;) {
        send_frame(relay, (struct rdzv_wire_request){.op = RDZV_OP_STREAM_DATA,
                                                     .id = stream->id,
                                                     .value = {output->data, size}});
        rdzv_buffer_consume(output, size);
        stream->credit -= size;
    }
    if (stream->uncredited >= RDZV_STREAM_WINDOW / 2 && !stream->is_stalled) {
        send_frame(relay, (struct rdzv_wire_request){.op = RDZV_OP_STREAM_CREDIT,
                                                     .id = stream->id,
                                                     .number = (int64_t)stream->uncredited});
        stream->uncredited = 0;
    }
}

static void receive_data(struct fake_stream *stream, struct rdzv_bytes bytes, bool is_shared)
{
    require(bytes.size > 0);
    require(stream->uncredited + (is_shared ? 1 : bytes.size) <= RDZV_STREAM_WINDOW);
    stream->uncredited += bytes.size;
    rdzv_buffer_append(&stream->input, bytes.data, bytes.size);
    for (size_t size; (size = whole_frame_size(&stream->input, RDZV_REPLY_HEADER_SIZE)) > 0;) {
        struct rdzv_wire_reply reply;

        rdzv_wire_reply_decode(stream->input.data, size, &reply);
        require(reply.kind <= RDZV_REPLY_EXPELLED);
        rdzv_buffer_consume(&stream->input, size);
    }
}

static void receive_for_stream(struct fake_relay *relay, struct fake_stream *stream,
                               const struct rdzv_wire_reply *frame)
{
    if (frame->kind == RDZV_REPLY_STREAM_CLOSE) {
        forget_stream(stream);
    } else if (frame->kind == RDZV_REPLY_STREAM_CREDIT) {
        stream->credit += (size_t)frame->number;
        require(frame->number > 0 && (relay->is_at_fault || stream->credit <= RDZV_STREAM_WINDOW));
    } else if (relay->is_at_fault) {
        stream->uncredited += frame->body.size; /* Its own frames may have given other credit. */
    } else if (frame->kind == RDZV_REPLY_STREAM_DATA) {
        receive_data(stream, frame->body, false);
    } else if (frame->kind == RDZV_REPLY_STREAM_SHARED) {
        receive_data(stream, rdzv_mem(relay->shared.data, relay->shared.size), true);
    }
}

static void receive_frames(struct fake_relay *relay)
{
    struct rdzv_buffer *input = &relay->socket.input;

    if (!relay->is_greeted && input->size >= RDZV_GREETING_SIZE) {
        rdzv_buffer_consume(input, RDZV_GREETING_SIZE);
        relay->is_greeted = true;
    }
    for (size_t size;
         relay->is_greeted && (size = whole_frame_size(input, RDZV_REPLY_HEADER_SIZE)) > 0;) {
        struct rdzv_wire_reply frame;

        rdzv_wire_reply_decode(input->data, size, &frame);
        if (frame.kind == RDZV_REPLY_SHARE) {
            relay->shared.size = 0;
            rdzv_buffer_append(&relay->shared, frame.body.data, frame.body.size);
        }
        for (int i = 0; i < STREAMS; i++) {
            if (frame.id != 0 && frame.id == relay->streams[i].id)
                receive_for_stream(relay, &relay->streams[i], &frame);
        }
        rdzv_buffer_consume(input, size);
    }
}

static bool exchange(struct fake_relay *relay)
{
    for (int i = 0; i < STREAMS; i++)
        send_for_stream(relay, &relay->streams[i]);
    if (!endpoint_exchange(&relay->socket))
        return false;
    receive_frames(relay);
    if (relay->socket.has_ended) {
        require(relay->is_at_fault);
        disconnect(relay);
    }
    return true;
}

/* The loop polls once, and returns after the turn that follows. */
static void run_loop(struct loop *loop)
{
    loop->stopping = false;
    require(event_base_once(loop->base, -1, EV_TIMEOUT, loop_on_stop, loop, NULL) == 0);
    require(loop_run(loop) == RDZV_OK);
}

static void settle(struct cluster *cluster)
{
    for (int quiet_turns = 0; quiet_turns < 2;) {
        bool is_busy = !fair_queue_is_empty(&cluster->loop->to_run);

        for (int i = 0; i < RELAYS; i++)
            is_busy |= exchange(&cluster->relays[i]);
        quiet_turns = is_busy ? 0 : quiet_turns + 1;
        run_loop(cluster->loop);
    }
}

static void use_stream(struct cluster *cluster, unsigned number, enum action action,
                       struct rdzv_bytes bytes)
{
    struct fake_relay *relay = &cluster->relays[number / STREAMS];
    struct fake_stream *stream = &relay->streams[number % STREAMS];

    if (action == OPEN || stream->id == 0 || stream->is_ending)
        open_stream(cluster, number, action == OPEN ? bytes : rdzv_str(""));
    if (action == SEND_REQUEST && stream->is_torch)
        compose_torch_frame(&stream->output, ++stream->last_request, bytes);
    else if (action == SEND_REQUEST)
        compose_native(&stream->output, ++stream->last_request, bytes);
    else if (action == SEND_BYTES)
        rdzv_buffer_append(&stream->output, bytes.data, bytes.size);
    send_for_stream(relay, stream);
    if (action == CLOSE) {
        send_frame(relay, (struct rdzv_wire_request){.op = RDZV_OP_STREAM_CLOSE, .id = stream->id});
        stream->is_ending = true;
        stream->output.size = 0;
    }
}

static void send_to_relays(struct fake_relay *relay, uint16_t op, struct rdzv_bytes choices)
{
    uint8_t key = take_byte(&choices);
    const struct rdzv_wire_request frame = {
        .op = op,
        .key = op == RDZV_OP_RELAY_NAME ? compose_job(key) : compose_value(key % UINT8_MAX / 2),
        .value = compose_value(take_byte(&choices)),
    };

    relay->is_at_fault |= frame.value.size > RDZV_RELAY_MESSAGE_MAX;
    send_frame(relay, frame);
}

static void run_step(struct cluster *cluster, struct step step)
{
    unsigned number = step.action % (RELAYS * STREAMS);
    enum action action = step.action % BATCH_BIT / (RELAYS * STREAMS) % ACTIONS;
    struct fake_relay *relay = &cluster->relays[number / STREAMS];
    struct fake_stream *stream = &relay->streams[number % STREAMS];
    uint64_t argument = action == STALL || action >= WAIT ? take_byte(&step.bytes) : 0;

    if (action == RECONNECT || (action < RECONNECT && !relay->socket.is_open))
        reconnect(cluster, relay, action == RECONNECT ? step.bytes : rdzv_str(""));
    relay->is_at_fault |= action == SEND_FRAME || action == SEND_FRAME_BYTES;
    if (action <= CLOSE) {
        use_stream(cluster, number, action, step.bytes);
    } else if (action == STALL) {
        *(argument % 2 ? &relay->socket.is_deaf : &stream->is_stalled) ^= true;
    } else if (action == TAKE_NAME || action == SEND_NOTE) {
        send_to_relays(relay, action == TAKE_NAME ? RDZV_OP_RELAY_NAME : RDZV_OP_RELAY_MESSAGE,
                       step.bytes);
    } else if (action == SEND_FRAME) {
        compose_native(&relay->socket.output, stream->id, step.bytes);
    } else if (action == SEND_FRAME_BYTES) {
        rdzv_buffer_append(&relay->socket.output, step.bytes.data, step.bytes.size);
    } else if (action == WAIT) {
        cluster->loop->core->now_ms += argument * WAIT_UNIT_MS;
    } else if (action == SET_DISK) {
        cluster->disk_is_stalled = argument & 1;
        cluster->recorder.is_backed_up = argument & 2;
    }
}

void fuzz_streams(struct rdzv_bytes input)
{
    struct cluster cluster = {.recorder = {.reserve = reserve, .record = record, .commit = commit}};
    struct step step;

    fake_clock_start(take_byte(&input) * UINT64_C(8));
    settings_init(&cluster.settings);
    cluster.settings.core.max_job_memory = UINT64_C(8) * RDZV_STREAM_WINDOW;
    require(loop_new(&cluster.settings, &cluster.logger, &cluster.loop) == RDZV_OK);
    cluster.loop->host.open_port = open_no_port;
    cluster.loop->core->recorder = &cluster.recorder;
    for (int i = 0; i < RELAYS; i++)
        cluster.relays[i].client = (uint8_t)(FIRST_RELAY_ID + i);

    while (take_step(&input, &step)) {
        run_step(&cluster, step);
        if (!(step.action & BATCH_BIT))
            settle(&cluster);
    }
    settle(&cluster);

    cluster.loop->core->recorder = NULL;
    loop_free(cluster.loop);
    for (int i = 0; i < RELAYS; i++)
        disconnect(&cluster.relays[i]);
    settings_free(&cluster.settings);
    fake_clock_stop();
}
