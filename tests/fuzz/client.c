/* SPDX-License-Identifier: MIT */
/*
 * The target "client": the real librdzv makes one call after another, and a thread answers each
 * request with the next step. The input's first byte chooses the first call, and whether the thread
 * plays a relay too.
 */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/fuzz/compose.h"
#include "tests/fuzz/endpoint.h"

enum action {
    REPLY, /* A kind, a status, a serial, a number and the body. */
    VALID, /* A valid welcome or membership, so that later calls are reached. */
    BYTES_AND_CLOSE,
    ACTIONS
};

enum {
    CALLS = 16,
    CONNECTIONS = 2, /* Later ones are refused for good, before the back-off grows long. */
    GROUP_SIZE_MAX = 16,
    FIRST_RELAYED_CHOICE = 192,
};

struct impostor {
    int listener;
    struct rdzv_bytes steps;
    uint64_t last_id;
    int connections;
};

static void add_valid_reply(struct rdzv_buffer *out, const struct rdzv_wire_request *request)
{
    const struct rdzv_welcome welcome = {
        .instance = 1, .peer_timeout_ms = 60000, .max_message = 65536};
    const struct rdzv_membership membership = {
        .group = 1, .size = 2, .node_count = 1, .local_size = 2};
    struct rdzv_buffer body = {0};

    if (request->op == RDZV_OP_HELLO)
        rdzv_welcome_encode(&body, &welcome);
    else
        rdzv_membership_encode(&body, &membership);
    compose_reply(out, (struct rdzv_wire_reply){.id = request->id, .body = {body.data, body.size}});
    rdzv_buffer_free(&body);
}

static void add_fuzzed_reply(struct rdzv_buffer *out, uint64_t id, struct rdzv_bytes fields)
{
    struct rdzv_wire_reply reply = {.id = id};

    reply.kind = take_byte(&fields);
    reply.status = take_byte(&fields);
    reply.serial = take_byte(&fields);
    reply.number = take_byte(&fields) - INT64_C(1);
    reply.body = fields;
    compose_reply(out, reply);
}

/* The step is a status, a number and the body. Returns whether the connection stays open. */
static bool respond_as_relay(struct impostor *impostor, struct rdzv_buffer *out)
{
    struct rdzv_wire_reply event = {.kind = RDZV_REPLY_RELAYED};
    struct step step = {0};

    take_step(&impostor->steps, &step);
    if (step.action % ACTIONS == BYTES_AND_CLOSE) {
        rdzv_buffer_append(out, step.bytes.data, step.bytes.size);
        return false;
    }
    event.status = take_byte(&step.bytes);
    event.number = take_byte(&step.bytes) - INT64_C(1);
    event.body = step.bytes;
    compose_reply(out, event);
    return true;
}

/* Returns whether the connection stays open. No call is ever left to wait for its deadline. */
static bool respond(struct impostor *impostor, const struct rdzv_wire_request *request,
                    struct rdzv_buffer *out)
{
    struct step step;

    if (request->op == RDZV_OP_VIA_RELAY)
        return respond_as_relay(impostor, out);
    impostor->last_id = MAX(impostor->last_id, request->id);
    if (take_step(&impostor->steps, &step)) {
        if (step.action % ACTIONS == BYTES_AND_CLOSE) {
            rdzv_buffer_append(out, step.bytes.data, step.bytes.size);
            return false;
        }
        if (step.action % ACTIONS == VALID)
            add_valid_reply(out, request);
        else
            add_fuzzed_reply(out, request->id, step.bytes);
    }
    compose_reply(out,
                  (struct rdzv_wire_reply){.id = impostor->last_id, .status = RDZV_ERR_EXPIRED});
    return true;
}

static bool receive(int fd, uint8_t *bytes, size_t size)
{
    return size == 0 || recv(fd, bytes, size, MSG_WAITALL) == (ssize_t)size;
}

static void serve_connection(struct impostor *impostor, int fd)
{
    uint8_t frame[4096];
    bool open = receive(fd, frame, RDZV_GREETING_SIZE) &&
                send(fd, RDZV_DAEMON_MAGIC "\2\0", RDZV_GREETING_SIZE, MSG_NOSIGNAL) >= 0;

    if (++impostor->connections > CONNECTIONS)
        impostor->steps.size = 0;
    while (open && receive(fd, frame, RDZV_REQUEST_HEADER_SIZE)) {
        size_t size = rdzv_load_u32(frame);
        struct rdzv_buffer out = {0};
        struct rdzv_wire_request request;

        require(size >= RDZV_REQUEST_HEADER_SIZE && size <= sizeof(frame));
        if (!receive(fd, frame + RDZV_REQUEST_HEADER_SIZE, size - RDZV_REQUEST_HEADER_SIZE))
            return;
        require(rdzv_wire_request_decode(frame, size, &request) == RDZV_OK);
        open = respond(impostor, &request, &out);
        open &= send(fd, out.data, out.size, MSG_NOSIGNAL) >= 0;
        rdzv_buffer_free(&out);
    }
}

static void *serve(void *context)
{
    struct impostor *impostor = context;

    for (int fd; (fd = accept4(impostor->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(fd))
        serve_connection(impostor, fd);
    return NULL;
}

/* Reads each value up to its NUL, so that a sanitizer sees one that overhangs its memory. */
static void check_values(const struct rdzv_value *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        require(!values[i].data || values[i].data[values[i].size] == '\0');
}

static void call_on_keys(struct rdzv_client *client, unsigned choice)
{
    const struct rdzv_bytes keys[] = {rdzv_str("a"), rdzv_str("b")};
    struct rdzv_value value = {0};
    struct rdzv_value *values = NULL;
    size_t count = ARRAY_SIZE(keys);

    if (choice == 0)
        rdzv_get(client, keys[0], &value);
    else if (choice == 1)
        rdzv_multi_get(client, keys, count, &values);
    else if (choice == 2)
        rdzv_list_keys(client, keys[0], &values, &count);
    else if (choice == 3)
        rdzv_compare_set(client, keys[0], NULL, keys[1], &(bool){false}, &value);
    else if (choice == 4)
        rdzv_pop_wait(client, keys[0], NULL, 0, &value);
    else
        rdzv_add(client, keys[0], 1, &(int64_t){0});
    check_values(&value, 1);
    check_values(values, values ? count : 0);
    rdzv_value_free(&value);
    rdzv_values_free(values);
}

static void call_on_group(struct rdzv_group *group, unsigned choice)
{
    uint8_t all[GROUP_SIZE_MAX];
    struct rdzv_value *values = NULL;
    struct rdzv_group *other;

    require(rdzv_group_rank(group) >= 0 && rdzv_group_rank(group) < rdzv_group_size(group));
    if (choice == 0)
        rdzv_group_broadcast(group, all, 4, 1, 0);
    else if (choice == 1 && rdzv_group_size(group) <= GROUP_SIZE_MAX)
        rdzv_group_all_gather(group, "x", all, 1, 0);
    else if (choice == 2)
        rdzv_group_all_gatherv(group, rdzv_str("x"), 0, &values);
    else if (choice == 3)
        rdzv_group_split(group, 0, 0, 0, &other);
    else if (choice == 4)
        rdzv_group_shrink(group, 0, &other);
    else
        rdzv_group_gatherv(group, rdzv_str("x"), 0, 0, &values);
    check_values(values, values ? (size_t)rdzv_group_size(group) : 0);
    rdzv_values_free(values);
}

static void make_calls(struct rdzv_client *client, unsigned first)
{
    const struct rdzv_group_options options = {.size = sizeof(options), .group_size = 2};
    const unsigned on_keys = 6;
    const unsigned on_group = 6;
    struct rdzv_group *group = NULL;

    for (unsigned i = first; i < first + CALLS; i++) {
        unsigned choice = i % (on_keys + 1 + on_group);

        if (choice < on_keys)
            call_on_keys(client, choice);
        else if (choice == on_keys)
            rdzv_group_join(client, &options, &group);
        else if (group)
            call_on_group(group, choice - on_keys - 1);
    }
    if (group)
        rdzv_group_leave(group);
}

void fuzz_client(struct rdzv_bytes input)
{
    char endpoint[RDZV_ADDRESS_TEXT_MAX];
    unsigned first_call = take_byte(&input);
    struct impostor impostor = {.listener = listen_anywhere(endpoint, 0), .steps = input};
    const struct rdzv_client_options options = {
        .size = sizeof(options),
        .endpoint = endpoint,
        .job = "job",
        .relay = first_call >= FIRST_RELAYED_CHOICE ? endpoint : "",
    };
    struct rdzv_client *client;
    pthread_t thread;

    require(pthread_create(&thread, NULL, serve, &impostor) == 0);
    require(rdzv_client_new(&options, &client) == RDZV_OK);
    if (rdzv_client_connect(client) == RDZV_OK)
        make_calls(client, first_call);
    rdzv_client_free(client);
    shutdown(impostor.listener, SHUT_RDWR);
    pthread_join(thread, NULL);
    close(impostor.listener);
}
