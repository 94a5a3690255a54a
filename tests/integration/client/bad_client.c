/* SPDX-License-Identifier: MIT */
/* Clients that misbehave cost only their own connection. */
#include <sys/socket.h>
#include <unistd.h>

#include "tests/integration/client/fixture.h"
#include "tests/integration/client/raw.h"

static void assert_daemon_works(void)
{
    struct rdzv_client *client = connected_client();

    assert_ok(rdzv_set(client, rdzv_str("health"), rdzv_str("good")));
    assert_holds(client, "health", "good");
    rdzv_client_free(client);
}

START_TEST(strangers_and_silent_connections_are_dropped)
{
    static const struct rdzv_bytes openings[] = {
        {"GET / HTTP/1.1\r\n\r\n", 18},
        {"RDZV?\n\1\0\xff\xff\xff\x7f\1\0\0\0________________", 32},
        {"RDZ", 3},
        {"", 0},
    };
    int fds[ARRAY_SIZE(openings)];

    restart_daemon(ARGS("--greeting-timeout", "500ms"));
    for (size_t i = 0; i < ARRAY_SIZE(openings); i++) {
        fds[i] = raw_connect(the_daemon.endpoint);
        ck_assert(raw_write(fds[i], openings[i].data, openings[i].size));
    }
    assert_daemon_works();
    for (size_t i = 0; i < ARRAY_SIZE(openings); i++)
        raw_await_close(fds[i]);
}
END_TEST

START_TEST(a_half_written_request_applies_nothing_and_delays_nobody)
{
    const struct rdzv_wire_request set = {
        .op = RDZV_OP_SET, .id = 1, .key = rdzv_str("half"), .value = rdzv_str("written")};
    struct rdzv_client *client = connected_client();
    struct rdzv_buffer frame = {0};

    rdzv_wire_request_encode(&frame, &set);
    for (size_t size = 1; size < frame.size; size++) {
        int fd = raw_client(the_daemon.endpoint);

        ck_assert(raw_write(fd, frame.data, size));
        assert_status(rdzv_delete(client, set.key), RDZV_ERR_NOT_FOUND);
        shutdown(fd, SHUT_WR);
        raw_await_close(fd);
    }
    assert_status(rdzv_delete(client, set.key), RDZV_ERR_NOT_FOUND);
    rdzv_buffer_free(&frame);
    rdzv_client_free(client);
}
END_TEST

static void assert_answered(int fd, const struct rdzv_wire_request *request,
                            enum rdzv_status status)
{
    raw_send_request(fd, request);

    struct rdzv_wire_reply answer = raw_read_answer(fd);
    ck_assert_uint_eq(answer.id, request->id);
    ck_assert_msg(answer.status == status, "status %u: %s", answer.status,
                  (const char *)answer.body.data);
}

START_TEST(a_bad_request_is_refused_and_its_connection_carries_on)
{
    const struct rdzv_list short_list = {2, {"\1\0\0\0a", 5}};
    int fd = raw_client(the_daemon.endpoint);

    assert_answered(fd, &(struct rdzv_wire_request){.op = 999, .id = 1}, RDZV_ERR_UNSUPPORTED);
    assert_answered(fd, &(struct rdzv_wire_request){.op = RDZV_OP_SET, .flags = 64, .id = 2},
                    RDZV_ERR_UNSUPPORTED);
    assert_answered(fd,
                    &(struct rdzv_wire_request){.op = RDZV_OP_CHECK, .id = 3, .items = short_list},
                    RDZV_ERR_INVALID);
    assert_answered(fd, &(struct rdzv_wire_request){.op = RDZV_OP_BARRIER, .id = 4, .group = 42},
                    RDZV_ERR_INVALID);
    assert_answered(fd, &(struct rdzv_wire_request){.op = RDZV_OP_GET, .id = 5},
                    RDZV_ERR_NOT_FOUND);

    ck_assert(raw_write(fd, (char[RDZV_REQUEST_HEADER_SIZE]){3}, RDZV_REQUEST_HEADER_SIZE));
    raw_await_close(fd);
    assert_daemon_works();
}
END_TEST

START_TEST(a_client_that_never_reads_delays_nobody)
{
    static const char large[1 << 20];
    struct rdzv_client *client = connected_client();
    struct rdzv_wire_request get = {.op = RDZV_OP_GET, .key = rdzv_str("large")};
    int fd = raw_client(the_daemon.endpoint);

    assert_ok(rdzv_set(client, get.key, rdzv_mem(large, sizeof(large))));
    for (get.id = 1; get.id <= 200; get.id++)
        raw_send_request(fd, &get);
    assert_daemon_works();
    close(fd);
    assert_daemon_works();
    rdzv_client_free(client);
}
END_TEST

/* By hand, since the library would hide a deaf connection by making another. */
START_TEST(a_connection_is_read_again_after_a_long_reply)
{
    static char large[4 << 20];
    struct rdzv_client *client = connected_client();
    struct rdzv_wire_request get = {.op = RDZV_OP_GET, .key = rdzv_str("large")};
    uint8_t header[RDZV_REPLY_HEADER_SIZE];
    int fd = raw_client(the_daemon.endpoint);

    assert_ok(rdzv_set(client, get.key, rdzv_mem(large, sizeof(large))));
    for (get.id = 1; get.id <= 3; get.id++) {
        raw_send_request(fd, &get);
        raw_read(fd, header, sizeof(header));
        ck_assert_uint_eq(rdzv_load_u32(header), sizeof(header) + sizeof(large));
        raw_read(fd, large, sizeof(large));
    }
    shutdown(fd, SHUT_WR);
    raw_await_close(fd);
    rdzv_client_free(client);
}
END_TEST

START_TEST(costly_requests_in_one_write_do_not_keep_others_out)
{
    enum {
        KEYS = 8192,
        LISTINGS = 400
    };
    static int numbers[KEYS];
    static struct rdzv_bytes keys[KEYS];
    /* Each searches thousands of keys in vain. The counter shows how far they are. */
    struct rdzv_wire_request list = {.op = RDZV_OP_LIST_KEYS, .key = rdzv_str("none")};
    struct rdzv_wire_request add = {.op = RDZV_OP_ADD, .key = rdzv_str("done"), .number = 1};
    struct rdzv_client *client = connected_client();
    struct rdzv_buffer frames = {0};
    int busy = raw_client(the_daemon.endpoint);
    int other = raw_client(the_daemon.endpoint);

    for (int i = 0; i < KEYS; i++) {
        numbers[i] = i;
        keys[i] = rdzv_mem(&numbers[i], sizeof(int));
    }
    assert_ok(rdzv_multi_set(client, keys, keys, KEYS));
    for (uint64_t i = 1; i <= LISTINGS; i++) {
        add.id = 2 * i;
        list.id = 2 * i + 1;
        rdzv_wire_request_encode(&frames, &add);
        rdzv_wire_request_encode(&frames, &list);
    }
    add.number = 0;
    daemon_hold(&the_daemon);
    ck_assert(raw_write(busy, frames.data, frames.size));
    raw_send_request(other, &add);
    daemon_let_go(&the_daemon);
    ck_assert_int_lt(raw_read_answer(other).number, LISTINGS);
    close(busy);
    close(other);
    rdzv_buffer_free(&frames);
    rdzv_client_free(client);
}
END_TEST

START_TEST(a_dead_client_takes_no_item)
{
    const struct rdzv_wire_request pop = {
        .op = RDZV_OP_POP_WAIT, .id = 1, .timeout_ms = RDZV_NEVER, .key = rdzv_str("work")};
    struct rdzv_client *client = connected_client();
    struct rdzv_value item;
    int fd = raw_client(the_daemon.endpoint);

    raw_send_request(fd, &pop);
    await_report("default", "\"work\"");
    shutdown(fd, SHUT_WR);
    raw_await_close(fd);
    assert_ok(rdzv_push(client, pop.key, rdzv_str("item")));
    assert_ok(rdzv_pop(client, pop.key, &item));
    assert_value(&item, "item");
    rdzv_client_free(client);
}
END_TEST

void add_bad_client_tests(Suite *suite)
{
    add_daemon_case(suite, "bad_client",
                    TESTS(strangers_and_silent_connections_are_dropped,
                          a_half_written_request_applies_nothing_and_delays_nobody,
                          a_bad_request_is_refused_and_its_connection_carries_on,
                          a_client_that_never_reads_delays_nobody,
                          a_connection_is_read_again_after_a_long_reply,
                          costly_requests_in_one_write_do_not_keep_others_out,
                          a_dead_client_takes_no_item));
}
