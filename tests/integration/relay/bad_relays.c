/* SPDX-License-Identifier: MIT */
/* The test plays a relay with a job's token. The daemon must hold it to that and the protocol. */
#include <stdlib.h>

#include "client/link.h"
#include "common/io.h"
#include "common/relay.h"
#include "tests/integration/relay/node.h"

struct fake {
    struct rdzv_token token;
    struct rdzv_security security;
    struct rdzv_link *link;
};

static const char *endpoint, *tokens[2];

static void start(void)
{
    endpoint = boot_with_key();
    tokens[0] = token_of_new_job("a");
    tokens[1] = token_of_new_job("b");
}

/* Returns NULL if the daemon has closed the connection. */
static const struct rdzv_wire_reply *next_frame(struct fake *fake)
{
    const struct rdzv_wire_reply *frame;

    for (;;) {
        assert_ok(rdzv_link_next(fake->link, &frame));
        if (frame)
            return frame;
        rdzv_link_flush(fake->link, rdzv_now_ms());

        struct pollfd interest = rdzv_link_interest(fake->link);
        ck_assert_int_eq(poll(&interest, 1, PROCESS_WAIT_MS), 1);
        if (rdzv_link_read(fake->link, interest.revents, rdzv_now_ms()) != RDZV_OK)
            return NULL;
    }
}

static const struct rdzv_wire_reply *expect_frame(struct fake *fake, enum rdzv_wire_reply_kind kind)
{
    const struct rdzv_wire_reply *frame = next_frame(fake);

    ck_assert_msg(frame, "the daemon has closed the connection:\n%.1500s", daemon_log());
    ck_assert_int_eq(frame->kind, kind);
    return frame;
}

/* It lasts until the next call. */
static const struct rdzv_wire_request *hello(const char *job, uint16_t flags)
{
    static uint8_t id[RDZV_CLIENT_ID_SIZE];
    static struct rdzv_wire_request request;

    ck_assert(rdzv_random_bytes(id, sizeof(id)));
    request =
        *REQUEST(HELLO, .flags = flags,
                 .hello = {.client_id = {id, sizeof(id)}, .connection = 1, .job = rdzv_str(job)});
    return &request;
}

static struct fake *fake_open(const char *token, const struct rdzv_wire_request *first)
{
    struct fake *fake = calloc(1, sizeof(*fake));
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    struct rdzv_address address;
    size_t count;

    ck_assert_ptr_nonnull(fake);
    assert_ok(rdzv_token_parse(rdzv_str(token), &fake->token));
    assert_ok(rdzv_security_init(&fake->security, &fake->token));
    assert_ok(rdzv_address_parse(endpoint, &address));
    assert_ok(rdzv_address_resolve(&address, resolved, &count));
    assert_ok(rdzv_link_open(resolved, &fake->security, first, &fake->link));
    return fake;
}

static struct fake *fake_relay(const char *token)
{
    struct fake *fake = fake_open(token, hello("", RDZV_FLAG_RELAY));

    ck_assert_int_eq(expect_frame(fake, RDZV_REPLY_ANSWER)->status, RDZV_OK);
    fake->link->welcomed = true;
    return fake;
}

static void fake_free(struct fake *fake)
{
    rdzv_link_close(fake->link);
    rdzv_tls_context_free(fake->security.context);
    free(fake);
}

static void queue_in_stream(struct fake *fake, uint16_t op, uint64_t stream,
                            const struct rdzv_wire_request *request)
{
    struct rdzv_buffer frame = {0};

    rdzv_wire_request_encode(&frame, request);
    rdzv_link_queue(fake->link, &(struct rdzv_wire_request){
                                    .op = op, .id = stream, .value = {frame.data, frame.size}});
    rdzv_buffer_free(&frame);
}

/* A hello opens the stream. Returns the status of the stream's answer. */
static enum rdzv_status ask(struct fake *fake, uint64_t stream,
                            const struct rdzv_wire_request *request)
{
    struct rdzv_wire_reply answer;

    queue_in_stream(fake, request->op == RDZV_OP_HELLO ? RDZV_OP_STREAM_OPEN : RDZV_OP_STREAM_DATA,
                    stream, request);

    const struct rdzv_wire_reply *frame = expect_frame(fake, RDZV_REPLY_STREAM_DATA);
    ck_assert_uint_eq(frame->id, stream);
    ck_assert_uint_ge(frame->body.size, RDZV_REPLY_HEADER_SIZE);
    rdzv_wire_reply_decode(frame->body.data, frame->body.size, &answer);
    return answer.status;
}

static void assert_refused(struct fake *fake, const struct rdzv_wire_request *first,
                           enum rdzv_status status)
{
    ck_assert_int_eq(ask(fake, 9, first), status);
    ck_assert_uint_eq(expect_frame(fake, RDZV_REPLY_STREAM_CLOSE)->id, 9);
}

START_TEST(a_stream_can_do_only_what_the_relays_token_can)
{
    start();

    struct fake *fake = fake_relay(tokens[0]);
    ck_assert_int_eq(ask(fake, 1, hello("a", 0)), RDZV_OK);
    assert_refused(fake, hello("b", 0), RDZV_ERR_DENIED);
    assert_refused(fake, hello("b", RDZV_FLAG_TORCH), RDZV_ERR_DENIED);
    assert_refused(fake, hello("new", 0), RDZV_ERR_DENIED);
    assert_refused(fake, hello("", RDZV_FLAG_TORCH), RDZV_ERR_INVALID);
    assert_refused(fake, hello("", RDZV_FLAG_RELAY), RDZV_ERR_INVALID);

    ck_assert_int_eq(ask(fake, 2, hello("", 0)), RDZV_OK);
    ck_assert_int_eq(ask(fake, 2, REQUEST(JOB_ENV, .id = 1, .key = rdzv_str("b"))),
                     RDZV_ERR_DENIED);
    ck_assert_int_eq(ask(fake, 2, REQUEST(JOB_DESTROY, .id = 2, .key = rdzv_str("b"))),
                     RDZV_ERR_DENIED);
    ck_assert_int_eq(ask(fake, 2, REQUEST(JOB_CREATE, .id = 3, .key = rdzv_str("new"))),
                     RDZV_ERR_DENIED);

    /* A session of PyTorch's takes no native request, and a native client none of PyTorch's. */
    ck_assert_int_eq(ask(fake, 1,
                         REQUEST(TORCH, .id = 1 << TORCH_OPCODE_BITS | TORCH_NUM_KEYS,
                                 .value = {&(char){TORCH_NUM_KEYS}, 1})),
                     RDZV_ERR_UNSUPPORTED);
    ck_assert_int_eq(ask(fake, 3, hello("a", RDZV_FLAG_TORCH)), RDZV_OK);
    ck_assert_int_ne(ask(fake, 3, REQUEST(SET, .id = 1, .key = rdzv_str("k"))), RDZV_OK);
    CLI(1, "-j", "a", "get", "k");
    fake_free(fake);
}
END_TEST

START_TEST(a_stream_cannot_take_over_a_client_of_another_job)
{
    start();

    struct fake *owner = fake_relay(tokens[1]), *other = fake_relay(tokens[0]);
    struct rdzv_wire_request first = *hello("b", 0);
    ck_assert_int_eq(ask(owner, 1, &first), RDZV_OK);
    first.hello.connection++;
    assert_refused(other, &first, RDZV_ERR_DENIED);
    rdzv_link_queue(other->link, REQUEST(STREAM_CLOSE, .id = 1));
    ck_assert_int_eq(ask(other, 2, hello("a", 0)), RDZV_OK);
    ck_assert_int_eq(ask(owner, 1, REQUEST(SET, .id = 1)), RDZV_OK);
    fake_free(owner);
    fake_free(other);
}
END_TEST

static void assert_dropped(struct fake *fake, const char *reason)
{
    while (next_frame(fake))
        continue;
    process_wait_line(the_daemon.process, reason);
    fake_free(fake);
}

static void assert_dropped_for(const struct rdzv_wire_request *frame, const char *reason)
{
    struct fake *fake = fake_relay(tokens[0]);

    ck_assert_int_eq(ask(fake, 1, hello("a", 0)), RDZV_OK);
    rdzv_link_queue(fake->link, frame);
    assert_dropped(fake, reason);
}

START_TEST(a_relay_that_breaks_the_protocol_is_dropped)
{
    static const char filler[RDZV_RELAY_FRAME_MAX];

    start();
    assert_dropped_for(REQUEST(STREAM_OPEN, .id = 1), "opened stream 1 twice");
    assert_dropped_for(REQUEST(STREAM_CREDIT, .id = 1, .number = RDZV_STREAM_WINDOW),
                       "a credit of 524288");
    assert_dropped_for(REQUEST(STREAM_CREDIT, .id = 1, .number = -1), "a credit of -1");
    assert_dropped_for(REQUEST(STREAM_DATA, .id = 1, .value = {filler, sizeof(filler)}),
                       "impossible size");
    assert_dropped_for(REQUEST(JOB_DESTROY, .key = rdzv_str("a")), "job destroy outside a stream");
    assert_dropped_for(REQUEST(RELAY_MESSAGE, .value = {filler, RDZV_RELAY_MESSAGE_MAX + 1}),
                       "relay-message has 257 bytes");
    assert_dropped(fake_open(tokens[0], hello("a", RDZV_FLAG_RELAY)), "must name no job");
}
END_TEST

/* The relay gives no credit for a large reply, so the daemon takes nothing more from the stream. */
START_TEST(a_relay_that_overruns_its_credit_is_dropped)
{
    static const char filler[2 * MIB];

    start();
    setenv("RDZV_JOB", "a", 1);

    struct rdzv_client *client = connected_client();
    assert_ok(rdzv_set(client, rdzv_str("large"), rdzv_mem(filler, sizeof(filler))));

    struct fake *fake = fake_relay(tokens[0]);
    ck_assert_int_eq(ask(fake, 1, hello("a", 0)), RDZV_OK);
    queue_in_stream(fake, RDZV_OP_STREAM_DATA, 1, REQUEST(GET, .id = 1, .key = rdzv_str("large")));
    for (int sent = 0; sent <= RDZV_STREAM_WINDOW; sent += 32 * KIB)
        queue_in_stream(fake, RDZV_OP_STREAM_DATA, 1,
                        REQUEST(SET, .id = 2, .value = {filler, (size_t)32 * KIB}));
    assert_dropped(fake, "sent stream 1 more than it may");
    assert_status(rdzv_delete(client, rdzv_str("")), RDZV_ERR_NOT_FOUND);
    rdzv_client_free(client);
}
END_TEST

static struct fake *named_relay(const char *token, const char *job, const char *name)
{
    struct fake *fake = fake_relay(token);

    rdzv_link_queue(fake->link, REQUEST(RELAY_NAME, .key = rdzv_str(job), .value = rdzv_str(name)));
    rdzv_link_queue(fake->link, REQUEST(HEARTBEAT));
    expect_frame(fake, RDZV_REPLY_HEARTBEAT);
    return fake;
}

static void assert_message(struct fake *from, const char *to, struct fake *recipient)
{
    rdzv_link_queue(from->link,
                    REQUEST(RELAY_MESSAGE, .key = rdzv_str(to), .value = rdzv_str("hello")));
    ck_assert(rdzv_link_flush(from->link, rdzv_now_ms()));

    const struct rdzv_wire_reply *frame = expect_frame(recipient, RDZV_REPLY_RELAY_MESSAGE);
    ck_assert_int_eq(frame->status, recipient == from ? RDZV_ERR_NOT_FOUND : RDZV_OK);
    ck_assert(rdzv_bytes_equal(frame->body, rdzv_str("hello")));
}

/* A message that has no recipient comes back to its sender. */
START_TEST(names_and_messages_stay_within_a_job)
{
    start();

    struct fake *first = named_relay(tokens[0], "a", "first");
    struct fake *second = named_relay(tokens[0], "a", "second");
    struct fake *stranger = named_relay(tokens[1], "b", "stranger");
    struct fake *impostor = named_relay(tokens[1], "a", "impostor");
    assert_message(first, "second", second);
    assert_message(first, "stranger", first);
    assert_message(first, "impostor", first);
    assert_message(stranger, "first", stranger);
    assert_message(impostor, "first", impostor);
    assert_message(second, "first", first);
    fake_free(first);
    fake_free(second);
    fake_free(stranger);
    fake_free(impostor);
}
END_TEST

void add_bad_relay_tests(Suite *suite)
{
    add_node_test(suite, a_stream_can_do_only_what_the_relays_token_can, 1);
    add_node_test(suite, a_stream_cannot_take_over_a_client_of_another_job, 1);
    add_node_test(suite, a_relay_that_breaks_the_protocol_is_dropped, 1);
    add_node_test(suite, a_relay_that_overruns_its_credit_is_dropped, 1);
    add_node_test(suite, names_and_messages_stay_within_a_job, 1);
}
