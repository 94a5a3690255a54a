/* SPDX-License-Identifier: MIT */
/* Ranks that send nonsense, do not read or are stopped, beside one that must not notice. */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/integration/relay/node.h"
#include "tests/lib/sanitizer.h"

enum {
    ANSWER_SIZE = 4000,
    LARGE_SIZE = 12 * MIB,
    /* Above a stream's windows and the daemon's backlog, and far below the replies owed. */
    GROWTH_MAX = 4 * MIB,
};

static struct rdzv_client *neighbour;

static void start(const char *const *flags)
{
    node_start(flags);
    neighbour = relayed_client();
}

static void work_next_door(void)
{
    for (int i = 0; i < 20; i++)
        assert_ok(rdzv_add(neighbour, rdzv_str("n"), 1, NULL));
}

static void finish(void)
{
    work_next_door();
    rdzv_client_free(neighbour);
    ck_assert_int_eq(node.relayed, 1);
    ck_assert_uint_eq(proxy_counts(node.proxy).connections, 1);
}

static void send_header(int fd, uint32_t size, uint16_t op)
{
    uint8_t header[RDZV_REQUEST_HEADER_SIZE] = {[8] = 1};

    rdzv_store_u32(header, size);
    rdzv_store_u16(header + sizeof(size), op);
    ck_assert(raw_write(fd, header, sizeof(header)));
}

START_TEST(a_bad_frame_costs_only_its_rank)
{
    static const char zeroes[100 * KIB];

    start(ARGS("--max-message", "64K"));

    int fd = raw_relayed_client("default");
    send_header(fd, RDZV_REQUEST_HEADER_SIZE, RDZV_OP_SET);
    ck_assert_int_eq(raw_read_answer(fd).status, RDZV_ERR_INVALID);
    send_header(fd, RDZV_REQUEST_HEADER_SIZE + sizeof(zeroes), RDZV_OP_SET);
    ck_assert(raw_write(fd, zeroes, sizeof(zeroes)));
    ck_assert_int_eq(raw_read_answer(fd).status, RDZV_ERR_LIMIT);
    /* The neighbour's stream is the relay's first. */
    raw_send_request(fd, REQUEST(STREAM_CLOSE, .id = 1));
    ck_assert_int_eq(raw_read_answer(fd).status, RDZV_ERR_UNSUPPORTED);
    send_header(fd, 3, RDZV_OP_SET);
    EXPECT_CLOSE(fd);
    process_wait_line(the_daemon.process, "impossible size 3");

    fd = raw_relayed_client("default");
    send_header(fd, UINT32_MAX, RDZV_OP_SET);
    ck_assert_int_eq(raw_read_answer(fd).status, RDZV_ERR_LIMIT);
    close(fd);
    finish();
}
END_TEST

START_TEST(a_bad_preface_costs_only_its_client)
{
    static const char filler[2 * RDZV_HELLO_MAX];
    uint8_t greeting[RDZV_GREETING_SIZE];
    const struct rdzv_bytes digests[] = {{filler, 0}, {filler, 32}, {filler, sizeof(filler)}};

    start(NULL);
    rdzv_greeting_encode(greeting, RDZV_CLIENT_MAGIC, RDZV_PROTOCOL_VERSION);
    for (size_t i = 0; i < ARRAY_SIZE(digests); i++) {
        struct rdzv_buffer preface = {0};
        int fd = raw_connect(node.relay.address);

        rdzv_buffer_append(&preface, greeting, sizeof(greeting));
        rdzv_wire_request_encode(&preface, REQUEST(VIA_RELAY, .value = digests[i]));
        rdzv_wire_request_encode(&preface, REQUEST(HELLO, .hello.client_id = {filler, 16}));
        send_bytes(fd, preface.data, preface.size);
        EXPECT_CLOSE(fd);
        rdzv_buffer_free(&preface);
    }

    int fd = raw_connect(node.relay.address);
    send_bytes(fd, TORCH_GREETING, TORCH_GREETING_SIZE);
    EXPECT_CLOSE(fd);
    finish();
}
END_TEST

/* The daemon is held, so the writes are still queued when the relay finds the bad request. */
START_TEST(a_bad_request_of_pytorchs_costs_only_its_rank_and_no_earlier_write)
{
    bool is_oversized = _i;

    start(ARGS("--max-torch-value", "4"));
    node_open_port();

    int fd = open_store(100), other = open_store(101);
    daemon_hold(&the_daemon);
    SAY(fd, "bssbssbssbss", TORCH_SET, "/a", "1", TORCH_APPEND, "/a", "2",
        is_oversized ? TORCH_SET : UINT8_MAX, "/a", "12345", TORCH_APPEND, "/a", "3");
    process_wait_line(node.relay.process, "dropped PyTorch's client");
    daemon_let_go(&the_daemon);
    EXPECT_CLOSE(fd);
    EXPECT_VALUE(other, "/a", "12");
    finish();
}
END_TEST

static long peak_memory(const struct process *process)
{
    char *status = read_file(formatted("/proc/%d/status", (int)process->pid), NULL);
    const char *line = strstr(status, "VmHWM:");
    long size = line ? strtol(line + strlen("VmHWM:"), NULL, 10) * KIB : 0;

    free(status);
    return size;
}

/* A sanitizer keeps freed memory back, so the size of a process then says nothing. */
static void assert_bounded(const struct process *process, long before)
{
    if (!SANITIZED)
        ck_assert_int_lt(peak_memory(process) - before, GROWTH_MAX);
}

/* Repeats a request until the neighbour's work makes no more room, and returns the count. */
static size_t send_until_blocked(int fd, const struct rdzv_buffer *request)
{
    struct rdzv_buffer batch = {0};
    size_t sent = 0, sent_before;

    ck_assert_int_eq(setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){16 * KIB}, sizeof(int)), 0);
    for (int i = 0; i < 256; i++)
        rdzv_buffer_append(&batch, request->data, request->size);
    do {
        sent_before = sent;
        for (ssize_t size = 0; size >= 0; sent += (size_t)MAX(size, 0)) {
            ck_assert_msg(sent < (size_t)16 * MIB, "there is no backpressure");
            size = send(fd, batch.data + sent % batch.size, batch.size - sent % batch.size,
                        MSG_DONTWAIT | MSG_NOSIGNAL);
        }
        ck_assert_int_eq(errno, EAGAIN);
        work_next_door();
    } while (sent > sent_before);
    rdzv_buffer_free(&batch);
    return sent / request->size;
}

static void expect_repeats(int fd, const struct rdzv_buffer *answer, size_t count)
{
    enum {
        BATCH = 256
    };
    struct rdzv_buffer batch = {0};

    for (int i = 0; i < BATCH; i++)
        rdzv_buffer_append(&batch, answer->data, answer->size);
    for (size_t done = 0; done < count; done += BATCH)
        EXPECT_BYTES(fd, batch.data, MIN(count - done, BATCH) * answer->size);
    rdzv_buffer_free(&batch);
}

START_TEST(a_rank_that_does_not_read_delays_nobody_and_is_bounded)
{
    const char *key = formatted("/%0200d", 0), *value = formatted("%0*d", ANSWER_SIZE, 0);
    struct rdzv_buffer request = {0}, answer = {0};
    uint8_t header[RDZV_REPLY_HEADER_SIZE];
    bool is_torch = _i;

    start(NULL);
    node_open_port();
    assert_ok(rdzv_set(neighbour, rdzv_str(key + 1), rdzv_str(value)));
    if (is_torch) {
        encode(&request, "bs", TORCH_GET, key);
        encode(&answer, "s", value);
    } else {
        rdzv_wire_request_encode(&request, REQUEST(GET, .id = 1, .key = rdzv_str(key + 1)));
        rdzv_wire_reply_encode_header(header,
                                      &(struct rdzv_wire_reply){.id = 1, .body = rdzv_str(value)});
        rdzv_buffer_append(&answer, header, sizeof(header));
        rdzv_buffer_append(&answer, value, strlen(value));
    }

    int fd = is_torch ? greet(job_port) : raw_relayed_client("default");
    long relay_before = peak_memory(node.relay.process);
    long daemon_before = peak_memory(the_daemon.process);
    size_t count = send_until_blocked(fd, &request);
    assert_bounded(node.relay.process, relay_before);
    assert_bounded(the_daemon.process, daemon_before);
    expect_repeats(fd, &answer, count);
    close(fd);
    rdzv_buffer_free(&request);
    rdzv_buffer_free(&answer);
    finish();
}
END_TEST

static void await_a_large_value(int rank, int size)
{
    struct rdzv_client *client = connected_client();
    char *expected = pattern(LARGE_SIZE, 3);
    struct rdzv_value value;

    (void)rank, (void)size;
    assert_ok(rdzv_get_wait(client, rdzv_str("large"), NULL, 0, &value));
    ck_assert(value.size == LARGE_SIZE && memcmp(value.data, expected, LARGE_SIZE) == 0);
    rdzv_value_free(&value);
    rdzv_client_free(client);
    free(expected);
}

START_TEST(a_large_reply_to_a_stopped_rank_waits_in_the_daemon)
{
    char *value = pattern(LARGE_SIZE, 3);

    start(NULL);

    struct process *rank = node_start_rank(await_a_large_value, 0, 1, NULL);
    struct rdzv_client *direct = connected_client();
    long before = peak_memory(node.relay.process);
    await_report("default", "\"large\"");
    process_suspend(rank);
    assert_ok(rdzv_set(direct, rdzv_str("large"), rdzv_mem(value, LARGE_SIZE)));
    work_next_door();
    ck_assert_uint_lt(proxy_counts(node.proxy).bytes[FROM_DAEMON], GROWTH_MAX);

    process_signal(rank, SIGCONT);
    assert_exits(rank, 0);
    assert_bounded(node.relay.process, before);
    process_free(rank);
    rdzv_client_free(direct);
    free(value);
    finish();
}
END_TEST

void add_bad_rank_tests(Suite *suite)
{
    add_node_test(suite, a_bad_frame_costs_only_its_rank, 1);
    add_node_test(suite, a_bad_preface_costs_only_its_client, 1);
    add_node_test(suite, a_bad_request_of_pytorchs_costs_only_its_rank_and_no_earlier_write, 2);
    add_node_test(suite, a_rank_that_does_not_read_delays_nobody_and_is_bounded, 2);
    add_node_test(suite, a_large_reply_to_a_stopped_rank_waits_in_the_daemon, 1);
}
