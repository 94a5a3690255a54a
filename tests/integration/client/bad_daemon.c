/* SPDX-License-Identifier: MIT */
/* The client against a scripted peer: foreign services, bad bytes, and awkward timing. */
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/integration/client/fixture.h"
#include "tests/integration/client/raw.h"

struct script {
    struct listener listener;
    struct rdzv_client *client;
    int fd;
};

static int welcome_client(const struct listener *listener, uint64_t peer_timeout_ms, uint64_t held)
{
    int fd = raw_accept_client(listener);

    ck_assert_int_eq(raw_read_request(fd).op, RDZV_OP_HELLO);
    raw_send_welcome(fd, peer_timeout_ms, held);
    return fd;
}

static struct script script_begin(uint64_t peer_timeout_ms)
{
    struct script script = {.listener = raw_listen()};

    script.client = new_client(script.listener.endpoint, RDZV_FOREVER);

    struct background *connecting = background_start(call_connect, script.client);
    script.fd = welcome_client(&script.listener, peer_timeout_ms, 0);
    assert_ok(background_finish(connecting));
    return script;
}

static void script_end(const struct script *script)
{
    rdzv_client_free(script->client);
    close(script->fd);
    close(script->listener.fd);
}

/* Skips heartbeats, unless they are what is expected. */
static struct rdzv_wire_request expect(int fd, enum rdzv_op op)
{
    struct rdzv_wire_request request;

    do
        request = raw_read_request(fd);
    while (request.op == RDZV_OP_HEARTBEAT && op != RDZV_OP_HEARTBEAT);
    ck_assert_int_eq(request.op, op);
    return request;
}

static enum rdzv_status call_get(void *client)
{
    struct rdzv_value value;
    enum rdzv_status status = rdzv_get(client, rdzv_str("a"), &value);

    if (status == RDZV_OK)
        assert_value(&value, "hello");
    return status;
}

static enum rdzv_status call_pop(void *client)
{
    return rdzv_pop_wait(client, rdzv_str("q"), NULL, RDZV_FOREVER, NULL);
}

static enum rdzv_status call_join(void *client)
{
    struct rdzv_group_options options = RDZV_GROUP_OPTIONS_INIT;
    struct rdzv_group *group;

    options.group_size = 2;
    return rdzv_group_join(client, &options, &group);
}

static void send_place(int fd, uint64_t id, uint32_t rank)
{
    const struct rdzv_membership membership = {
        .group = 9, .rank = rank, .size = 2, .node_count = 1, .local_size = 2};
    struct rdzv_buffer body = {0};

    rdzv_membership_encode(&body, &membership);
    raw_send_reply(
        fd, &(struct rdzv_wire_reply){.id = id, .serial = 1, .body = {body.data, body.size}});
    rdzv_buffer_free(&body);
}

#define BYTES(literal)               \
    {                                \
        literal, sizeof(literal) - 1 \
    }

START_TEST(a_foreign_service_is_refused_without_waiting)
{
    static const struct {
        struct rdzv_bytes says;
        const char *message;
    } services[] = {
        {BYTES("RDZV?\n\1\0"), "it said \"RDZV?\\x0a"},
        {BYTES("HTTP/1.1 400 Bad Request\r\n\r\n"), "it said \"HTTP/1.1 400"},
        {BYTES("\xff"), "it said \"\\xff\""},
        {BYTES("RDZV!\n\7\0"), "protocol version 7"},
        {BYTES("RDZV!\n\2\0\xff\xff\xff\xff\0\0\0\0________________________"), "4294967295 bytes"},
        {BYTES("RDZV!\n\2\0\x1f\0\0\0\0\0\0\0________________________"), "31 bytes"},
        {BYTES("RDZV!\n\2\0\x20\0\0\0\0\0\0\0________________________"), "no welcome"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(services); i++) {
        struct listener listener = raw_listen();
        struct rdzv_client *client = new_client(listener.endpoint, RDZV_FOREVER);
        struct background *connecting = background_start(call_connect, client);
        int fd = raw_accept(&listener);

        ck_assert(raw_write(fd, services[i].says.data, services[i].says.size));
        assert_fails(background_finish(connecting), RDZV_ERR_PROTOCOL, services[i].message);
        assert_contains(rdzv_errmsg(), listener.endpoint);
        raw_await_close(fd);
        rdzv_client_free(client);
    }
}
END_TEST

START_TEST(a_close_or_reset_during_the_greeting_is_retried)
{
    struct script script = {.listener = raw_listen()};

    script.client = new_client(script.listener.endpoint, RDZV_FOREVER);

    struct background *connecting = background_start(call_connect, script.client);
    close(raw_accept(&script.listener));

    int fd = raw_accept_client(&script.listener);
    expect(fd, RDZV_OP_HELLO);
    ck_assert(raw_write(fd, "RDZV", 4));
    close(fd);

    fd = raw_accept_client(&script.listener);
    ck_assert_int_eq(
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)), 0);
    close(fd);

    script.fd = welcome_client(&script.listener, RDZV_NEVER, 0);
    assert_ok(background_finish(connecting));
    script_end(&script);
}
END_TEST

START_TEST(an_answer_may_trickle_in_behind_unknown_events)
{
    struct script script = script_begin(RDZV_NEVER);
    struct background *getting = background_start(call_get, script.client);
    const struct rdzv_wire_reply answer = {.id = expect(script.fd, RDZV_OP_GET).id,
                                           .body = {"", 5}};
    uint8_t frame[RDZV_REPLY_HEADER_SIZE + sizeof("hello")];

    raw_send_reply(script.fd, &(struct rdzv_wire_reply){.kind = 999, .body = rdzv_str("news")});
    raw_send_reply(script.fd, &(struct rdzv_wire_reply){.id = 12345, .body = rdzv_str("stray")});
    rdzv_wire_reply_encode_header(frame, &answer);
    memcpy(frame + RDZV_REPLY_HEADER_SIZE, "hello", sizeof("hello"));
    for (size_t i = 0; i < sizeof(frame) - 1; i++) {
        ck_assert(raw_write(script.fd, &frame[i], 1));
        usleep(500);
    }
    assert_ok(background_finish(getting));
    script_end(&script);
}
END_TEST

static enum rdzv_status call_multi_get(void *client)
{
    struct rdzv_value *values;

    return rdzv_multi_get(client, (struct rdzv_bytes[]){{"a", 1}, {"b", 1}}, 2, &values);
}

START_TEST(answers_are_not_taken_on_trust)
{
    static const struct rdzv_bytes bad_lists[] = {BYTES("\1\0\0\0a"), BYTES("\0\0\0\0\7\0\0\0a")};
    struct script script = script_begin(RDZV_NEVER);
    struct background *call = background_start(call_get, script.client);

    raw_send_reply(script.fd, &(struct rdzv_wire_reply){.id = expect(script.fd, RDZV_OP_GET).id,
                                                        .status = RDZV_ERR_DENIED,
                                                        .body = BYTES("no\033[2J\a\n\0\033")});
    assert_status(background_finish(call), RDZV_ERR_DENIED);
    ck_assert_str_eq(rdzv_errmsg(), "no?[2J??");

    for (size_t i = 0; i < ARRAY_SIZE(bad_lists); i++) {
        call = background_start(call_multi_get, script.client);
        raw_send_reply(script.fd,
                       &(struct rdzv_wire_reply){.id = expect(script.fd, RDZV_OP_MULTI_GET).id,
                                                 .body = bad_lists[i]});
        assert_status(background_finish(call), RDZV_ERR_PROTOCOL);
    }

    call = background_start(call_join, script.client);
    send_place(script.fd, expect(script.fd, RDZV_OP_JOIN).id, 2);
    assert_status(background_finish(call), RDZV_ERR_PROTOCOL);

    call = background_start(call_get, script.client);
    expect(script.fd, RDZV_OP_GET);
    ck_assert(raw_write(script.fd, (char[RDZV_REPLY_HEADER_SIZE]){3}, RDZV_REPLY_HEADER_SIZE));
    assert_fails(background_finish(call), RDZV_ERR_PROTOCOL, "3 bytes");
    script_end(&script);
}
END_TEST

START_TEST(a_silent_connection_stays_open_until_its_successor_is_welcomed)
{
    struct script script = script_begin(300);
    struct background *getting = background_start(call_get, script.client);
    uint64_t id = expect(script.fd, RDZV_OP_GET).id;
    int silent = script.fd;

    script.fd = raw_accept_client(&script.listener);

    struct rdzv_hello hello = expect(script.fd, RDZV_OP_HELLO).hello;
    ck_assert_uint_eq(hello.connection, 2);
    ck_assert_uint_eq(hello.instance, 77);
    ck_assert_int_eq(poll(&(struct pollfd){.fd = silent, .events = POLLRDHUP}, 1, SHORT_MS), 0);

    raw_send_welcome(script.fd, 300, 0);
    raw_await_close(silent);
    ck_assert_uint_eq(expect(script.fd, RDZV_OP_GET).id, id);
    raw_send_reply(script.fd, &(struct rdzv_wire_reply){.id = id, .body = rdzv_str("hello")});
    assert_ok(background_finish(getting));
    script_end(&script);
}
END_TEST

START_TEST(a_pop_that_beats_its_cancel_keeps_the_item_and_acknowledges_it)
{
    static const char large[1 << 17];
    struct script script = script_begin(RDZV_NEVER);
    struct background *popping = background_start(call_pop, script.client);
    uint64_t id = expect(script.fd, RDZV_OP_POP_WAIT).id;

    rdzv_client_cancel(script.client);
    ck_assert_int_eq(expect(script.fd, RDZV_OP_CANCEL).number, id);
    raw_send_reply(script.fd, &(struct rdzv_wire_reply){
                                  .id = id, .serial = 5, .body = {large, sizeof(large)}});
    assert_ok(background_finish(popping));

    /* An idle client's next heartbeat is 10 s away. */
    ck_assert_int_eq(poll(&(struct pollfd){.fd = script.fd, .events = POLLIN}, 1, 5000), 1);
    ck_assert_uint_eq(expect(script.fd, RDZV_OP_HEARTBEAT).ack, 5);
    script_end(&script);
}
END_TEST

START_TEST(an_abandoned_join_is_cancelled_again_and_its_place_given_back)
{
    struct script script = script_begin(RDZV_NEVER);
    struct background *joining = background_start(call_join, script.client);
    uint64_t id = expect(script.fd, RDZV_OP_JOIN).id;

    rdzv_client_cancel(script.client);
    assert_status(background_finish(joining), RDZV_ERR_CANCELLED);
    close(script.fd);

    script.fd = welcome_client(&script.listener, RDZV_NEVER, id);
    ck_assert_int_eq(expect(script.fd, RDZV_OP_CANCEL).number, id);
    send_place(script.fd, id, 0);
    ck_assert_uint_eq(expect(script.fd, RDZV_OP_LEAVE).group, 9);
    script_end(&script);
}
END_TEST

static enum rdzv_status call_set_large(void *client)
{
    static char large[32 << 20];

    return rdzv_set(client, rdzv_str("a"), rdzv_mem(large, sizeof(large)));
}

START_TEST(a_write_that_is_abandoned_halfway_leaves_the_stream_whole)
{
    static char rest[1 << 16];
    struct script script = script_begin(RDZV_NEVER);
    struct background *call = background_start(call_set_large, script.client);
    uint8_t size[4];

    raw_read(script.fd, size, sizeof(size));
    rdzv_client_cancel(script.client);
    assert_status(background_finish(call), RDZV_ERR_OUTCOME_UNKNOWN);
    rdzv_client_clear_cancel(script.client);

    call = background_start(call_get, script.client);
    for (size_t left = rdzv_load_u32(size) - sizeof(size); left > 0;
         left -= MIN(left, sizeof(rest)))
        raw_read(script.fd, rest, MIN(left, sizeof(rest)));
    raw_send_reply(script.fd, &(struct rdzv_wire_reply){.id = expect(script.fd, RDZV_OP_GET).id,
                                                        .body = rdzv_str("hello")});
    assert_ok(background_finish(call));
    script_end(&script);
}
END_TEST

void add_bad_daemon_tests(Suite *suite)
{
    add_plain_case(suite, "bad_daemon",
                   TESTS(a_foreign_service_is_refused_without_waiting,
                         a_close_or_reset_during_the_greeting_is_retried,
                         an_answer_may_trickle_in_behind_unknown_events,
                         answers_are_not_taken_on_trust,
                         a_silent_connection_stays_open_until_its_successor_is_welcomed,
                         a_pop_that_beats_its_cancel_keeps_the_item_and_acknowledges_it,
                         an_abandoned_join_is_cancelled_again_and_its_place_given_back,
                         a_write_that_is_abandoned_halfway_leaves_the_stream_whole));
}
