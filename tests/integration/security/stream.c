/* SPDX-License-Identifier: MIT */
/* What librdzv promises in plain text still holds under TLS. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/integration/client/proxy.h"
#include "tests/integration/security/site.h"
#include "tests/lib/random.h"

static void assert_round_trip(struct rdzv_client *client, struct rdzv_bytes value)
{
    struct rdzv_value back;

    assert_ok(rdzv_set(client, rdzv_str("k"), value));
    assert_ok(rdzv_get(client, rdzv_str("k"), &back));
    ck_assert_uint_eq(back.size, value.size);
    ck_assert(memcmp(back.data, value.data, value.size) == 0);
    rdzv_value_free(&back);
}

START_TEST(values_around_every_records_edge_come_back_whole)
{
    enum {
        RECORD = 16 * 1024,
        LARGEST = 24 << 20
    };
    uint8_t *bytes = malloc(LARGEST);
    uint64_t random = random_seed();

    site_start(NULL);
    random_fill(&random, bytes, LARGEST);

    struct rdzv_client *client = client_with(create_job("a"), the_daemon.endpoint);
    for (size_t records = 1; records <= 32; records *= 2) {
        for (size_t short_by = 0; short_by < 70; short_by++)
            assert_round_trip(client, rdzv_mem(bytes + short_by, records * RECORD - short_by));
    }
    assert_round_trip(client, rdzv_mem(bytes, LARGEST));
    rdzv_client_free(client);
    free(bytes);
}
END_TEST

/* The daemon's socket fills in the middle of a record, while more replies queue up behind it. */
START_TEST(a_slow_reader_gets_every_byte_of_pipelined_replies)
{
    enum {
        REQUESTS = 4000,
        VALUE_SIZE = 5000,
        REPLY_SIZE = RDZV_REPLY_HEADER_SIZE + VALUE_SIZE
    };
    static uint8_t value[VALUE_SIZE];
    struct rdzv_buffer replies = {0};
    uint64_t random = random_seed();

    site_start(NULL);
    random_fill(&random, value, sizeof(value));

    struct tls_client *client = tls_client_new(create_job("a"));
    output_of(process_start(ARGS(STORE_CLI, "-e", the_site.socket, "-j", "a", "set", "k"),
                            &(struct process_options){.input = value, .input_size = VALUE_SIZE}));
    for (uint64_t id = 1; id <= REQUESTS; id++)
        tls_client_send(client,
                        &(struct rdzv_wire_request){.op = RDZV_OP_GET, .id = id, .key = {"k", 1}});
    for (size_t size; replies.size < (size_t)REQUESTS * REPLY_SIZE; replies.size += size) {
        ck_assert(rdzv_buffer_reserve(&replies, RDZV_TLS_READ_MIN));
        ck_assert_int_ne(fcntl(client->tls.fd, F_SETFL, O_NONBLOCK), -1);
        ck_assert_int_eq(poll(&(struct pollfd){client->tls.fd, POLLIN, 0}, 1, PROCESS_WAIT_MS), 1);
        assert_ok(
            rdzv_tls_read(&client->tls, replies.data + replies.size, RDZV_TLS_READ_MIN, &size));
    }
    for (size_t i = 0; i < REQUESTS; i++) {
        struct rdzv_wire_reply reply;

        rdzv_wire_reply_decode(replies.data + i * REPLY_SIZE, REPLY_SIZE, &reply);
        ck_assert(reply.id == i + 1 && rdzv_bytes_equal(reply.body, rdzv_mem(value, VALUE_SIZE)));
    }
    rdzv_buffer_free(&replies);
    tls_client_free(client);
}
END_TEST

/* SIGPIPE has its default action here, so one would kill the test. */
START_TEST(a_total_is_exact_though_records_and_handshakes_are_cut)
{
    site_start(NULL);

    struct proxy *proxy = proxy_start(the_daemon.endpoint, 8000);
    struct rdzv_client *client = client_with(create_job("a"), proxy_endpoint(proxy));
    for (int64_t expected = 1, sum; expected <= 1000; expected++) {
        assert_ok(rdzv_add(client, rdzv_str("n"), 1, &sum));
        ck_assert_int_eq(sum, expected);
    }
    rdzv_client_free(client);
    ck_assert_uint_gt(proxy_stop(proxy), 10);
}
END_TEST

START_TEST(writing_to_a_closed_connection_raises_no_signal)
{
    site_start(NULL);

    struct tls_client *client = tls_client_new(create_job("a"));
    ck_assert_int_eq(shutdown(client->tls.fd, SHUT_WR), 0);
    ck_assert_int_eq(rdzv_tls_write(&client->tls, "x", 1), -1);
    ck_assert_int_eq(errno, EPIPE);
    tls_client_free(client);
}
END_TEST

START_TEST(a_forged_record_ends_only_its_connection)
{
    static const uint8_t forged[5 + 32] = {23, 3, 3, 0, 32};

    site_start(NULL);

    const char *token = create_job("a");
    struct tls_client *client = tls_client_new(token);
    ck_assert(raw_write(client->tls.fd, forged, sizeof(forged)));
    process_wait_line(the_daemon.process, "TLS: decryption failed");
    raw_await_close(dup(client->tls.fd));
    assert_prints(token_cli(token, "-j", "a", "add", "n", "1"), 0, "1\n");
    tls_client_free(client);
}
END_TEST

START_TEST(a_killed_rank_is_lost_without_a_close_alert)
{
    site_start(ARGS("--peer-timeout", "1h"));

    const char *token = create_job("a");
    struct process *rank =
        token_cli(token, "-j", "a", "barrier", "b", "--rank", "1", "--size", "2");
    struct rdzv_client *client = client_with(token, the_daemon.endpoint);
    while (!strstr(output_of(admin_cli("job", "show", "a")), "forming"))
        continue;
    process_signal(rank, SIGSTOP);

    struct rdzv_group *group = join(client, "b", 0, 2);
    process_free(rank);
    assert_fails(rdzv_wait(client, &(struct rdzv_bytes){"go", 2}, 1, group, RDZV_DEFAULT_TIMEOUT),
                 RDZV_ERR_PEER_LOST, "rank 1");
    rdzv_client_free(client);
}
END_TEST

START_TEST(a_running_client_is_told_that_its_job_was_destroyed)
{
    site_start(NULL);

    const char *token = create_job("a");
    struct proxy *proxy = proxy_start(the_daemon.endpoint, 0);
    struct rdzv_client *connected = client_with(token, the_daemon.endpoint);
    struct rdzv_client *cut_off = client_with(token, proxy_endpoint(proxy));

    proxy_set_mode(proxy, PROXY_REFUSE);
    while (status_field("clients") > 2)
        continue;
    assert_prints(admin_cli("job", "destroy", "a"), 0, "");
    create_job("a");
    proxy_set_mode(proxy, PROXY_FORWARD);
    assert_fails(call_wait_for_go(connected), RDZV_ERR_ABORTED, "it was destroyed");
    assert_fails(call_wait_for_go(cut_off), RDZV_ERR_EXPIRED, "it was destroyed");
    rdzv_client_free(connected);
    rdzv_client_free(cut_off);
    proxy_stop(proxy);
}
END_TEST

void add_stream_tests(Suite *suite)
{
    add_site_case(suite, "stream",
                  TESTS(values_around_every_records_edge_come_back_whole,
                        a_slow_reader_gets_every_byte_of_pipelined_replies,
                        a_total_is_exact_though_records_and_handshakes_are_cut,
                        writing_to_a_closed_connection_raises_no_signal,
                        a_forged_record_ends_only_its_connection,
                        a_killed_rank_is_lost_without_a_close_alert,
                        a_running_client_is_told_that_its_job_was_destroyed));
}
