/* SPDX-License-Identifier: MIT */
/*
 * The target "relay": the real relay runs between two native clients, two of PyTorch's, and a fake
 * daemon. Whatever either side sends, the daemon must get only frames that it would accept from a
 * relay. If the first byte is odd, the relay answers other relays' questions instead of asking.
 */
#include <signal.h>
#include <unistd.h>

#include "relay/downstream.h"
#include "relay/native.h"
#include "relay/torch_client.h"
#include "relay/vouch.h"
#include "tests/fuzz/clock.h"
#include "tests/fuzz/compose.h"
#include "tests/fuzz/endpoint.h"

#define JOB "j"

enum {
    NATIVE_CLIENTS = 2,
    CLIENTS = 4,
    STREAMS = CLIENTS, /* The daemon knows a stream by its ID modulo this. */
    PEER_TIMEOUT_MS = 60000,
};

/* A step's action is one of these times CLIENTS, plus the number of a client or of a stream. */
enum action {
    /* What a client does. */
    SEND_REQUEST, /* See compose.h. */
    SEND_BYTES,
    SEND_BYTES_FIRST, /* On a new connection. The first byte cuts the preface short. */
    HANG_UP,
    STALL,   /* Stop or resume reading. With an odd byte, the daemon does instead. */
    COME_IN, /* From another node, so that the relay asks about it. */

    /* What the daemon does. */
    ANSWER, /* To a session: see add_answer(). */
    REPLY,  /* Inside a stream: a kind, a status, an ID and a size. */
    FRAME,  /* Outside any stream: a kind, a status, a number and a size. */
    FRAME_BYTES,
    STREAM_BYTES,
    MESSAGE, /* The relay's last message comes back, with a status and other first bytes. */
    DROP,    /* The connection. The next hello gets a status, and the other bytes first. */
    WAIT,    /* The square of the first byte, in tens of milliseconds. */
    ACTIONS
};

struct fake_stream {
    uint64_t id; /* 0 while it is closed. */
    bool is_torch;
    size_t credit;
    struct rdzv_buffer input;
    struct rdzv_buffer unanswered; /* The IDs of a session's requests. */
};

struct fake_daemon {
    int listener;
    struct endpoint socket;
    bool is_greeted;
    bool has_sent_bytes;            /* Those may have given any stream credit. */
    struct rdzv_bytes next_welcome; /* See DROP. */
    struct fake_stream streams[STREAMS];
    uint8_t message[RDZV_RELAY_MESSAGE_MAX];
    size_t message_size;
};

struct node {
    struct relay relay;
    struct vouch vouch;
    struct event *wake;
    struct rdzv_sockaddr port; /* PyTorch's port, and also the address of each of its clients. */
    int port_fd;
    struct endpoint clients[CLIENTS];
    struct fake_daemon daemon;
};

static const struct torch_limits limits = {
    .max_key = 64,
    .max_torch_value = UINT64_C(2) * RDZV_STREAM_WINDOW,
    .max_request_keys = 64,
    .max_message = UINT64_C(2) * RDZV_STREAM_WINDOW,
};

static void forget_stream(struct fake_stream *stream)
{
    rdzv_buffer_free(&stream->input);
    rdzv_buffer_free(&stream->unanswered);
    *stream = (struct fake_stream){0};
}

static void drop_relay(struct fake_daemon *daemon)
{
    endpoint_close(&daemon->socket);
    daemon->is_greeted = daemon->has_sent_bytes = false;
    for (int i = 0; i < STREAMS; i++)
        forget_stream(&daemon->streams[i]);
}

static void add_welcome(struct rdzv_buffer *out, uint16_t status, uint8_t held_count)
{
    struct rdzv_buffer held = {0};
    struct rdzv_buffer body = {0};

    for (unsigned i = 0; i < held_count; i++)
        rdzv_item_encode(&held, compose_value(sizeof(uint64_t)));
    rdzv_welcome_encode(
        &body, &(struct rdzv_welcome){
                   1, PEER_TIMEOUT_MS, limits.max_message, {held_count, {held.data, held.size}}});
    torch_limits_encode(&body, &limits);
    compose_reply(out, (struct rdzv_wire_reply){.status = status, .body = {body.data, body.size}});
    rdzv_buffer_free(&held);
    rdzv_buffer_free(&body);
}

static void send_bytes(struct fake_daemon *daemon, struct rdzv_bytes bytes)
{
    daemon->has_sent_bytes |= bytes.size > 0;
    rdzv_buffer_append(&daemon->socket.output, bytes.data, bytes.size);
}

static void welcome_relay(struct fake_daemon *daemon)
{
    uint16_t status = take_byte(&daemon->next_welcome);

    rdzv_buffer_append(&daemon->socket.output, RDZV_DAEMON_MAGIC "\2\0", RDZV_GREETING_SIZE);
    send_bytes(daemon, daemon->next_welcome);
    add_welcome(&daemon->socket.output, status, 0);
    daemon->next_welcome.size = 0;
}

/* The relay checks PyTorch's requests itself, so none that it passes on may be malformed. */
static void receive_in_session(struct fake_stream *stream, struct rdzv_bytes bytes)
{
    static const struct torch_limits widest = {INT32_MAX, INT32_MAX, INT32_MAX, INT32_MAX};

    rdzv_buffer_append(&stream->input, bytes.data, bytes.size);
    for (size_t size; (size = whole_frame_size(&stream->input, RDZV_REQUEST_HEADER_SIZE)) > 0;) {
        struct rdzv_wire_request request;
        size_t measured;

        require(rdzv_wire_request_decode(stream->input.data, size, &request) == RDZV_OK);
        if (request.op == RDZV_OP_TORCH) {
            require(request.value.size > 0 &&
                    torch_opcode_of(request.id) == *(const uint8_t *)request.value.data);
            require(torch_measure(&(struct torch_scan){0}, &widest, request.value, &measured) ==
                        RDZV_OK &&
                    measured == request.value.size);
        }
        rdzv_buffer_append(&stream->unanswered, &request.id, sizeof(request.id));
        rdzv_buffer_consume(&stream->input, size);
    }
}

/* A native client may say that it is a session too, so sessions are known by their long host. */
static void open_stream(struct fake_stream *stream, const struct rdzv_wire_request *frame)
{
    struct rdzv_wire_request hello;

    require(frame->value.size >= RDZV_REQUEST_HEADER_SIZE &&
            rdzv_load_u32(frame->value.data) <= frame->value.size);
    require(rdzv_wire_request_decode(frame->value.data, rdzv_load_u32(frame->value.data), &hello) ==
            RDZV_OK);
    require(hello.op == RDZV_OP_HELLO);
    require(hello.hello.job.size == 0 || rdzv_starts_with(hello.hello.job, rdzv_str(JOB)));
    forget_stream(stream);
    *stream = (struct fake_stream){
        .id = frame->id,
        .is_torch = hello.hello.host.size > RDZV_LABEL_MAX / 2,
        .credit = RDZV_STREAM_WINDOW,
    };
}

static void receive_frame(struct fake_daemon *daemon, const struct rdzv_wire_request *frame)
{
    struct fake_stream *stream = &daemon->streams[frame->id % STREAMS];

    if (frame->op == RDZV_OP_HELLO) {
        welcome_relay(daemon);
        return;
    }
    require(frame->op == RDZV_OP_HEARTBEAT ||
            (frame->op >= RDZV_OP_STREAM_OPEN && frame->op <= RDZV_OP_RELAY_MESSAGE));
    require(frame->op != RDZV_OP_STREAM_CREDIT || frame->number > 0);
    if (frame->op == RDZV_OP_RELAY_MESSAGE) {
        require(frame->value.size <= sizeof(daemon->message));
        daemon->message_size = frame->value.size;
        memcpy(daemon->message, frame->value.data, frame->value.size);
    }
    if (frame->op == RDZV_OP_STREAM_OPEN)
        open_stream(stream, frame);
    if ((frame->op == RDZV_OP_STREAM_OPEN || frame->op == RDZV_OP_STREAM_DATA) &&
        frame->id == stream->id) {
        require(frame->value.size <= stream->credit || daemon->has_sent_bytes);
        stream->credit -= frame->value.size;
        if (stream->is_torch)
            receive_in_session(stream, frame->value);
    }
}

static bool run_daemon(struct fake_daemon *daemon)
{
    struct rdzv_buffer *input = &daemon->socket.input;
    int fd = accept4(daemon->listener, NULL, NULL, SOCK_CLOEXEC);

    if (fd >= 0) {
        drop_relay(daemon);
        endpoint_adopt(&daemon->socket, fd);
    }
    if (!endpoint_exchange(&daemon->socket))
        return fd >= 0;
    if (!daemon->is_greeted && input->size >= RDZV_GREETING_SIZE) {
        rdzv_buffer_consume(input, RDZV_GREETING_SIZE);
        daemon->is_greeted = true;
    }
    for (size_t size;
         daemon->is_greeted && (size = whole_frame_size(input, RDZV_REQUEST_HEADER_SIZE)) > 0;) {
        struct rdzv_wire_request frame;

        require(size <= RDZV_RELAY_FRAME_MAX);
        require(rdzv_wire_request_decode(input->data, size, &frame) == RDZV_OK);
        receive_frame(daemon, &frame);
        rdzv_buffer_consume(input, size);
    }
    return true;
}

static void settle(struct node *node)
{
    for (int quiet_turns = 0; quiet_turns < 3;) {
        bool is_busy = run_daemon(&node->daemon);

        for (int i = 0; i < CLIENTS; i++) {
            is_busy |= endpoint_exchange(&node->clients[i]);
            node->clients[i].input.size = 0;
        }
        quiet_turns = is_busy ? 0 : quiet_turns + 1;
        event_active(node->wake, 0, 0); /* So that the turn does not block. */
        require(relay_take_turn(&node->relay) == RDZV_OK);
    }
}

/* The relay asks the kernel about connections to this port, so no other program may have it. */
static int reserve_port(struct rdzv_sockaddr *out)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    *out = (struct rdzv_sockaddr){
        .size = sizeof(out->v4),
        .v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}},
    };
    require(bind(fd, &out->any, out->size) == 0 && getsockname(fd, &out->any, &out->size) == 0);
    return fd;
}

static void on_verdict(void *relay, const struct peer *peer, bool is_admitted)
{
    if (is_admitted)
        torch_client_open(relay, peer, JOB);
    else
        close(peer->fd);
}

static void connect_client(struct node *node, unsigned number, bool is_remote)
{
    struct rdzv_buffer *output = &node->clients[number].output;
    struct peer peer = {endpoint_pair(&node->clients[number]), node->port};

    if (number >= NATIVE_CLIENTS) {
        rdzv_buffer_append(output, TORCH_GREETING, TORCH_GREETING_SIZE);
        if (is_remote && node->vouch.on_verdict)
            vouch_ask(&node->vouch, &peer);
        else
            torch_client_open(&node->relay, &peer, JOB);
        return;
    }
    rdzv_buffer_append(output, RDZV_CLIENT_MAGIC "\2\0", RDZV_GREETING_SIZE);
    rdzv_wire_request_encode(output, &(struct rdzv_wire_request){
                                         .op = RDZV_OP_VIA_RELAY,
                                         .value = {node->relay.digest, sizeof(node->relay.digest)},
                                         .number = number * INT64_C(1000),
                                     });
    compose_hello(output, (uint8_t)number, 0, (struct rdzv_hello){.job = rdzv_str(JOB)});
    peer.address.any.sa_family = AF_UNIX;
    native_accept(&node->relay, &peer);
}

static void act_as_client(struct node *node, unsigned number, enum action action,
                          struct rdzv_bytes bytes)
{
    struct endpoint *client = &node->clients[number];
    uint8_t argument = action == SEND_BYTES_FIRST || action == STALL ? take_byte(&bytes) : 0;

    if (action == HANG_UP) {
        endpoint_close(client);
        return;
    }
    if (action == STALL) {
        *(argument % 2 ? &node->daemon.socket.is_deaf : &client->is_deaf) ^= true;
        return;
    }
    if (action >= SEND_BYTES_FIRST || !client->is_open || client->has_ended)
        connect_client(node, number, action == COME_IN);
    if (action == SEND_BYTES_FIRST)
        client->output.size = MIN(client->output.size, argument);
    if (action == SEND_BYTES || action == SEND_BYTES_FIRST)
        rdzv_buffer_append(&client->output, bytes.data, bytes.size);
    else if (number < NATIVE_CLIENTS)
        compose_native(&client->output, 1, bytes);
    else
        compose_torch(&client->output, bytes);
}

static void send_in_stream(struct fake_daemon *daemon, const struct fake_stream *stream,
                           struct rdzv_bytes bytes)
{
    compose_reply(
        &daemon->socket.output,
        (struct rdzv_wire_reply){.kind = RDZV_REPLY_STREAM_DATA, .id = stream->id, .body = bytes});
}

/*
 * The choices are a size, a serial and how many requests to skip. For a hello or a heartbeat, whose
 * ID is 0, the first two are a status and the number of kept answers.
 */
static void add_answer(struct rdzv_buffer *out, struct rdzv_buffer *ids, struct rdzv_bytes choices)
{
    uint8_t first = take_byte(&choices);
    struct rdzv_wire_reply reply = {.body = compose_value(first), .serial = take_byte(&choices)};
    size_t skipped = take_byte(&choices) * sizeof(reply.id);

    if (ids->size <= skipped)
        return;
    memcpy(&reply.id, ids->data + skipped, sizeof(reply.id));
    /* An empty answer to a barrier is followed by another. */
    if (torch_opcode_of(reply.id) != TORCH_BARRIER || reply.body.size > 0)
        rdzv_buffer_consume(ids, skipped + sizeof(reply.id));
    if (reply.id == 0)
        add_welcome(out, first, (uint8_t)reply.serial);
    else
        compose_reply(out, reply);
}

static struct rdzv_wire_reply take_reply(struct rdzv_bytes choices)
{
    struct rdzv_wire_reply reply = {0};

    reply.kind = take_byte(&choices) % (RDZV_REPLY_RELAY_MESSAGE + 2);
    reply.status = take_byte(&choices);
    reply.id = take_byte(&choices);
    reply.number = (int64_t)compose_value((uint8_t)reply.id).size - 1;
    reply.body = compose_value(take_byte(&choices));
    /* The next byte is the number of a session's request, whose opcode is then in the ID. */
    reply.id |= (uint64_t)take_byte(&choices) << TORCH_OPCODE_BITS;
    return reply;
}

static void send_frame(struct fake_daemon *daemon, struct fake_stream *stream,
                       struct rdzv_wire_reply frame)
{
    frame.id = stream->id;
    if (frame.kind == RDZV_REPLY_STREAM_CREDIT)
        stream->credit += MIN((size_t)frame.number, RDZV_STREAM_WINDOW);
    compose_reply(&daemon->socket.output, frame);
}

static void send_message(struct fake_daemon *daemon, struct rdzv_bytes bytes)
{
    struct rdzv_wire_reply frame = {.kind = RDZV_REPLY_RELAY_MESSAGE, .status = take_byte(&bytes)};

    memcpy(daemon->message, bytes.data, bytes.size);
    frame.body = rdzv_mem(daemon->message, MAX(daemon->message_size, bytes.size));
    compose_reply(&daemon->socket.output, frame);
}

static void act_as_daemon(struct fake_daemon *daemon, struct fake_stream *stream,
                          enum action action, struct rdzv_bytes bytes)
{
    struct rdzv_buffer reply = {0};

    if (action == ANSWER) {
        add_answer(&reply, &stream->unanswered, bytes);
    } else if (action == REPLY) {
        compose_reply(&reply, take_reply(bytes));
    } else if (action == FRAME) {
        send_frame(daemon, stream, take_reply(bytes));
    } else if (action == FRAME_BYTES) {
        send_bytes(daemon, bytes);
    } else if (action == STREAM_BYTES) {
        send_in_stream(daemon, stream, bytes);
    } else if (action == MESSAGE) {
        send_message(daemon, bytes);
    } else {
        drop_relay(daemon);
        daemon->next_welcome = bytes;
    }
    if (reply.size > 0)
        send_in_stream(daemon, stream, rdzv_mem(reply.data, reply.size));
    rdzv_buffer_free(&reply);
}

static void run_step(struct node *node, struct step step)
{
    unsigned number = step.action % CLIENTS;
    enum action action = step.action / CLIENTS % ACTIONS;
    uint64_t argument = action == WAIT ? take_byte(&step.bytes) : 0;

    if (action < ANSWER)
        act_as_client(node, number, action, step.bytes);
    else if (action == WAIT)
        fake_clock_advance(argument * argument * 10);
    else
        act_as_daemon(&node->daemon, &node->daemon.streams[number], action, step.bytes);
}

static void on_wake(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what, (void)context;
}

static void start(struct node *node, bool answers)
{
    char endpoint[RDZV_ADDRESS_TEXT_MAX];
    const struct rdzv_client_options options = {
        .size = sizeof(options), .endpoint = endpoint, .job = JOB, .relay = ""};
    const struct rdzv_sockaddr *port = &node->port;
    struct relay *relay = &node->relay;

    node->port_fd = reserve_port(&node->port);
    node->daemon.listener = listen_anywhere(endpoint, SOCK_NONBLOCK);
    require(relay_init(relay, &options) == RDZV_OK);
    memset(relay->config.host, 'h', RDZV_LABEL_MAX); /* See open_stream(). */
    node->wake = event_new(relay->base, -1, 0, on_wake, NULL);
    require(node->wake);
    require((answers ? vouch_start_answering(&node->vouch, relay, JOB, port)
                     : vouch_start_asking(&node->vouch, relay, JOB, port, on_verdict, relay)) ==
            RDZV_OK);
}

void fuzz_relay(struct rdzv_bytes input)
{
    struct node node = {0};
    struct step step;

    signal(SIGPIPE, SIG_IGN); /* As rdzv-relay does. */
    fake_clock_start(0);
    start(&node, take_byte(&input) % 2);
    while (take_step(&input, &step)) {
        run_step(&node, step);
        settle(&node);
    }

    vouch_stop(&node.vouch);
    torch_clients_end_input(&node.relay);
    settle(&node);
    downstreams_abandon(&node.relay);
    event_free(node.wake);
    relay_finish(&node.relay);
    for (int i = 0; i < CLIENTS; i++)
        endpoint_close(&node.clients[i]);
    drop_relay(&node.daemon);
    close(node.daemon.listener);
    close(node.port_fd);
    fake_clock_stop();
}
