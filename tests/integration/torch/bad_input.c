/* SPDX-License-Identifier: MIT */
/* Requests that are cut, too large or of another protocol, and clients that do not read. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/integration/torch/fixture.h"

enum {
    MIB = 1024 * 1024
};

static char *text_of_size(size_t size)
{
    char *text = calloc(1, size + 1);

    ck_assert_ptr_nonnull(text);
    for (size_t i = 0; i < size; i++)
        text[i] = (char)('a' + i % 23);
    return text;
}

static void assert_key_count(int count)
{
    int fd = greet(job_port);

    SAY(fd, "b", TORCH_NUM_KEYS);
    EXPECT(fd, "n", count);
    close(fd);
}

/* Every opcode, from an empty job back to an empty job. */
static void encode_tour(struct rdzv_buffer *requests, struct rdzv_buffer *replies)
{
    rdzv_buffer_append(requests, TORCH_GREETING, TORCH_GREETING_SIZE);
    encode(requests, "bbbbb", TORCH_PING, 1, 2, 3, 4);
    encode(replies, "bbbb", 1, 2, 3, 4);
    encode(requests, "bssbssb", TORCH_SET, "/a", "1", TORCH_APPEND, "/a", "2", TORCH_LIST_KEYS);
    encode(replies, "ns", 1, "/a");
    encode(requests, "bsssbsn", TORCH_COMPARE_SET, "/a", "12", "40", TORCH_ADD, "/a", 1);
    encode(replies, "sn", "40", 41);
    encode(requests, "bsnbs", TORCH_BARRIER, "/a", 42, TORCH_GET, "/a");
    encode(replies, "bs", 0, "42");
    encode(requests, "bnssss", TORCH_MULTI_SET, 2, "/a", "", "b", "bare");
    encode(requests, "bnssb", TORCH_MULTI_GET, 2, "b", "/a", TORCH_NUM_KEYS);
    encode(replies, "ssn", "bare", "", 2);
    encode(requests, "bnssbnss", TORCH_WAIT, 2, "/a", "b", TORCH_CHECK, 2, "/a", "/c");
    encode(replies, "bb", 0, 1);
    encode(requests, "bnsb", TORCH_WAIT, 1, "/c", TORCH_CANCEL_WAIT);
    encode(replies, "b", 1);
    encode(requests, "bssbsbs", TORCH_QUEUE_PUSH, "/q", "x", TORCH_QUEUE_LEN, "/q", TORCH_QUEUE_POP,
           "/q");
    encode(replies, "nns", 1, 1, "x");
    encode(requests, "bsbs", TORCH_DELETE, "/a", TORCH_DELETE, "b");
    encode(replies, "nn", 1, 1);
}

START_TEST(a_run_of_requests_may_be_cut_at_any_byte)
{
    struct rdzv_buffer requests = {0}, replies = {0};

    start(NULL);
    encode_tour(&requests, &replies);
    for (size_t cut = 1; cut < requests.size; cut++) {
        int fd = dial(job_port);

        settle();
        send_bytes(fd, requests.data, cut);
        settle();
        send_bytes(fd, requests.data + cut, requests.size - cut);
        expect_bytes(formatted("cut at %zu", cut), fd, replies.data, replies.size);
        close(fd);
    }
    rdzv_buffer_free(&requests);
    rdzv_buffer_free(&replies);
    stop();
}
END_TEST

START_TEST(nothing_of_a_partial_request_is_applied)
{
    struct rdzv_buffer writes[7] = {0};

    encode(&writes[0], "bss", TORCH_SET, "/a", "value");
    encode(&writes[1], "bss", TORCH_APPEND, "/a", "value");
    encode(&writes[2], "bsss", TORCH_COMPARE_SET, "/a", "", "value");
    encode(&writes[3], "bsn", TORCH_ADD, "/a", 1);
    encode(&writes[4], "bsn", TORCH_BARRIER, "/a", 1);
    encode(&writes[5], "bss", TORCH_QUEUE_PUSH, "/a", "item");
    encode(&writes[6], "bnssss", TORCH_MULTI_SET, 2, "/a", "1", "/b", "2");
    start(NULL);
    for (size_t i = 0; i < ARRAY_SIZE(writes); i++) {
        for (size_t cut = 1; cut < writes[i].size; cut++) {
            int fd = greet(job_port);

            send_bytes(fd, writes[i].data, cut);
            close(fd);
        }
        rdzv_buffer_free(&writes[i]);
    }
    settle();
    assert_key_count(0);
    CLI(1, "pop", "a");
    stop();
}
END_TEST

START_TEST(a_multi_set_with_a_value_past_the_limit_sets_nothing)
{
    start(ARGS("--max-torch-value", "4"));

    int fd = greet(job_port);
    SAY(fd, "bnssss", TORCH_MULTI_SET, 2, "/a", "1234", "/b", "12345");
    EXPECT_CLOSE(fd);
    await_message("max-torch-value");
    assert_key_count(0);
    stop();
}
END_TEST

START_TEST(the_largest_key_and_value_pass_and_append_grows_them)
{
    char *key = text_of_size(8192), *value = text_of_size((size_t)8 * MIB);

    start(NULL);
    key[0] = '/';

    int fd = greet(job_port);
    SAY(fd, "bss", TORCH_SET, key, value);
    SAY(fd, "bssbs", TORCH_APPEND, key, "!", TORCH_GET, key);
    EXPECT(fd, "n", 8 * MIB + 1);
    EXPECT_BYTES(fd, value, strlen(value));
    EXPECT(fd, "b", '!');
    free(key);
    free(value);
    stop();
}
END_TEST

START_TEST(a_full_job_closes_the_writer_and_still_serves_a_delete)
{
    char *value = text_of_size((size_t)600 * 1024);

    start(ARGS("--max-job-memory", "2M"));

    int fd = greet(job_port);
    for (int i = 0; i < 4; i++)
        SAY(fd, "bss", TORCH_SET, formatted("/%d", i), value);
    EXPECT_CLOSE(fd);
    await_message("max-job-memory");

    fd = greet(job_port);
    SAY(fd, "bs", TORCH_DELETE, "/0");
    EXPECT(fd, "n", 1);
    free(value);
    stop();
}
END_TEST

START_TEST(a_client_older_than_2_3_is_refused_with_a_reason)
{
    /* Their first request: opcode 3 added to the count of workers, and 0 set a key. */
    static const int old_opcodes[] = {3, 0};

    start(NULL);

    int fd = dial(job_port);
    SAY(fd, "bsn", old_opcodes[_i], "init/", 0);
    EXPECT_CLOSE(fd);
    assert_contains(await_message(is_relayed ? "dropped PyTorch's client " : "dropped 127.0.0.1:"),
                    "PyTorch before 2.3");
    assert_key_count(0);
    stop();
}
END_TEST

START_TEST(each_kind_of_port_sends_the_other_kind_of_client_to_the_right_one)
{
    start(NULL);

    int fd = dial((int)strtol(strrchr(rdzvd.endpoint, ':') + 1, NULL, 10));
    send_bytes(fd, TORCH_GREETING, TORCH_GREETING_SIZE);
    EXPECT_CLOSE(fd);
    assert_contains(process_wait_line(rdzvd.process, "is a PyTorch client"), "--torch");

    CLI(4, "-e", formatted("127.0.0.1:%d", job_port), "get", "a");
    process_wait_line(rdzvd.process, "this port is for PyTorch");
    stop();
}
END_TEST

START_TEST(only_a_client_that_has_greeted_may_stay_silent)
{
    start(ARGS("--greeting-timeout", "1s", "--peer-timeout", "500ms"));

    int greeted = greet(job_port);
    EXPECT_CLOSE(dial(job_port));
    process_wait_line(rdzvd.process, "greeting-timeout");
    EXPECT_NOTHING(greeted);
    stop();
}
END_TEST

START_TEST(a_flood_of_bad_requests_is_logged_sparingly)
{
    enum {
        CLIENTS = 200
    };
    int lines = 0;

    start(NULL);
    for (int i = 0; i < CLIENTS; i++) {
        int fd = greet(job_port);

        SAY(fd, "b", TORCH_OPCODES);
        EXPECT_CLOSE(fd);
    }
    process_wait_line(rdzvd.process, "unknown PyTorch opcode 19");
    for (const char *at = rdzvd.process->err; (at = strstr(at + 1, "unknown PyTorch opcode"));)
        lines++;
    ck_assert_int_lt(lines, CLIENTS / 2);
    stop();
}
END_TEST

static json_int_t daemon_memory(void)
{
    json_t *status = json_loads(CLI(0, "--json", "status")->out, 0, NULL);
    json_int_t memory = json_integer_value(json_object_get(status, "memory"));

    json_decref(status);
    ck_assert_int_gt(memory, 0);
    return memory;
}

/* A list of keys is copied for each reply, where a value would be shared. */
START_TEST(a_client_that_does_not_read_costs_little_and_delays_nobody)
{
    enum {
        REQUESTS = 8000
    };
    char *key = text_of_size(8192), requests[REQUESTS];

    start(NULL);

    int idler = greet(job_port), other = greet(job_port);
    memset(requests, TORCH_LIST_KEYS, sizeof(requests));
    SAY(idler, "bss", TORCH_SET, key, "");
    send_bytes(idler, requests, sizeof(requests));
    settle();
    EXPECT_NOTHING(other);
    ck_assert_int_lt(daemon_memory(), (json_int_t)4 * MIB);

    for (int i = 0; i < REQUESTS; i++)
        EXPECT(idler, "ns", 1, key);
    EXPECT_NOTHING(idler);
    free(key);
    stop();
}
END_TEST

START_TEST(many_clients_that_do_not_read_stop_near_their_jobs_limit)
{
    char *key = text_of_size(8192), requests[2000];
    int idlers[16];

    start(ARGS("--max-job-memory", "1M"));
    memset(requests, TORCH_LIST_KEYS, sizeof(requests));
    for (size_t i = 0; i < ARRAY_SIZE(idlers); i++)
        idlers[i] = greet(job_port);
    SAY(idlers[0], "bss", TORCH_SET, key, "");
    EXPECT_NOTHING(idlers[0]);
    for (size_t i = 0; i < ARRAY_SIZE(idlers); i++)
        send_bytes(idlers[i], requests, sizeof(requests));
    assert_contains(process_wait_line(rdzvd.process, "does not read"), "max-job-memory");
    while (daemon_memory() > (json_int_t)6 * MIB)
        settle();
    assert_key_count(1);
    free(key);
    stop();
}
END_TEST

START_TEST(a_list_of_keys_is_held_to_the_limits)
{
    static const char *const limits[][2] = {{"--max-message", "64K"}, {"--max-job-memory", "256K"}};
    char *key = text_of_size(8192);

    start(ARGS(limits[_i][0], limits[_i][1]));

    int fd = greet(job_port);
    for (key[0] = 'a'; key[0] < 'a' + 20; key[0]++) {
        SAY(fd, "bss", TORCH_SET, key, "");
        EXPECT_NOTHING(fd);
    }
    SAY(fd, "b", TORCH_LIST_KEYS);
    EXPECT_CLOSE(fd);
    await_message(limits[_i][0] + strlen("--"));
    assert_key_count(20);
    free(key);
    stop();
}
END_TEST

void add_bad_input_tests_for_any_port(TCase *tcase)
{
    tcase_add_test(tcase, a_run_of_requests_may_be_cut_at_any_byte);
    tcase_add_test(tcase, nothing_of_a_partial_request_is_applied);
    tcase_add_test(tcase, a_multi_set_with_a_value_past_the_limit_sets_nothing);
    tcase_add_test(tcase, the_largest_key_and_value_pass_and_append_grows_them);
    tcase_add_test(tcase, a_full_job_closes_the_writer_and_still_serves_a_delete);
    tcase_add_loop_test(tcase, a_client_older_than_2_3_is_refused_with_a_reason, 0, 2);
    tcase_add_loop_test(tcase, a_list_of_keys_is_held_to_the_limits, 0, 2);
}

void add_bad_input_tests(TCase *tcase)
{
    add_bad_input_tests_for_any_port(tcase);
    tcase_add_test(tcase, each_kind_of_port_sends_the_other_kind_of_client_to_the_right_one);
    tcase_add_test(tcase, only_a_client_that_has_greeted_may_stay_silent);
    tcase_add_test(tcase, a_flood_of_bad_requests_is_logged_sparingly);
    tcase_add_test(tcase, a_client_that_does_not_read_costs_little_and_delays_nobody);
    tcase_add_test(tcase, many_clients_that_do_not_read_stop_near_their_jobs_limit);
}
