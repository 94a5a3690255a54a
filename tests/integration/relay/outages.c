/* SPDX-License-Identifier: MIT */
/* What PyTorch sees while the daemon is away, and what becomes of its last writes. */
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/integration/relay/node.h"

static int start(const char *const *daemon_flags, const char *variable)
{
    boot(daemon_flags);
    node_start_port_without_proxy(variable);
    return open_store(100);
}

START_TEST(a_wait_can_be_cancelled_in_an_outage)
{
    int fd = start(NULL, NULL);

    SAY(fd, "bns", TORCH_WAIT, 1, "/a");
    EXPECT_NOTHING(fd);
    daemon_kill(&the_daemon);
    SAY(fd, "b", TORCH_CANCEL_WAIT);
    EXPECT(fd, "b", TORCH_CANCELLED_BYTE);
    /* These two would have been woken at once, but PyTorch no longer expects that. */
    SAY(fd, "bssbnsb", TORCH_SET, "/a", "1", TORCH_WAIT, 1, "/a", TORCH_CANCEL_WAIT);
    EXPECT(fd, "b", TORCH_CANCELLED_BYTE);
    SAY(fd, "bsnb", TORCH_BARRIER, "/gate", 1, TORCH_CANCEL_WAIT);
    EXPECT(fd, "b", TORCH_CANCELLED_BYTE);
    SAY(fd, "bns", TORCH_WAIT, 1, "/b");

    adopt(launch(NULL));
    EXPECT_NOTHING(fd);
    ck_assert_str_eq(CLI(0, "get", "gate"), "1");
    CLI(0, "set", "b", "");
    EXPECT(fd, "b", TORCH_WAKE_BYTE);
    EXPECT_NOTHING(fd);
}
END_TEST

START_TEST(rdzv_timeout_ends_a_request_in_an_outage_but_no_wait)
{
    int waiter = start(NULL, "RDZV_TIMEOUT=400ms"), reader = open_store(101);

    SAY(waiter, "bns", TORCH_WAIT, 1, "/a");
    daemon_kill(&the_daemon);

    uint64_t asked_at = rdzv_now_ms();
    SAY(reader, "bs", TORCH_GET, "/a");
    EXPECT_CLOSE(reader);
    ck_assert_uint_ge(rdzv_now_ms() - asked_at, 400);
    assert_contains(process_wait_line(node.relay.process, "dropped PyTorch's client"),
                    formatted("%s for 400ms (RDZV_TIMEOUT)", host.listen));

    adopt(launch(NULL));
    CLI(0, "set", "a", "");
    EXPECT(waiter, "b", TORCH_WAKE_BYTE);
}
END_TEST

START_TEST(a_silent_upstream_is_replaced_under_pytorch)
{
    boot_in_memory(NULL);
    node_connect(ARGS("--control"), ARGS("RDZV_PEER_TIMEOUT=600ms"));
    node_open_port();

    int fd = open_store(100);
    proxy_silence_open_connections(node.proxy);
    SAY(fd, "bsn", TORCH_ADD, "/n", 1);
    EXPECT(fd, "n", 1);
    ck_assert_uint_ge(proxy_counts(node.proxy).connections, 2);
}
END_TEST

START_TEST(a_daemon_that_came_back_empty_ends_pytorchs_connections)
{
    host.folder = NULL;

    int fd = start(NULL, NULL);
    SET(fd, "/a", "1");
    crash_and_restart();
    EXPECT_CLOSE(fd);
    assert_contains(process_wait_line(node.relay.process, "dropped PyTorch's client"),
                    "came back empty");
    EXPECT_ABSENT(open_store(101), "/a");
}
END_TEST

START_TEST(a_session_counts_as_one_of_the_jobs_clients_until_it_ends)
{
    host.folder = NULL;

    int only = start(ARGS("--max-job-clients", "1"), NULL), extra = dial(job_port);
    send_bytes(extra, TORCH_GREETING, TORCH_GREETING_SIZE);
    SAY(extra, "b", TORCH_NUM_KEYS);
    EXPECT_CLOSE(extra);
    process_wait_line(node.relay.process, "max-job-clients");
    leave(only);
    EXPECT_NOTHING(open_store(101));
}
END_TEST

START_TEST(the_writes_of_a_rank_that_exits_in_an_outage_are_kept)
{
    int fd = start(NULL, NULL);

    daemon_kill(&the_daemon);
    SAY(fd, "bssbssbss", TORCH_SET, "/a", "1", TORCH_APPEND, "/a", "2", TORCH_SET, "/last", "");
    close(fd);
    adopt(launch(NULL));
    CLI(0, "get", "--wait", "last");
    ck_assert_str_eq(CLI(0, "get", "a"), "12");
}
END_TEST

static void await_closed_port(void)
{
    const char *address = formatted("127.0.0.1:%d", job_port);

    for (int probe; (probe = raw_try_connect(address)) >= 0; usleep(1000))
        close(probe);
}

enum ending {
    END_OF_COMMANDS,
    TERMINATION,
    CLOSE_PORT,
    ENDINGS
};

static void assert_writes_outlast(enum ending ending)
{
    size_t count = 1, length;

    boot_in_memory(NULL);
    if (ending == TERMINATION) {
        node_start_relay(host.listen, ARGS("-j", "default", "--torch-listen", "127.0.0.1:0"), NULL);
        job_port = node.relay.port;
    } else {
        node_start_port_without_proxy(NULL);
    }

    int fd = open_store(100);
    daemon_hold(&the_daemon);
    SAY(fd, "bss", TORCH_QUEUE_PUSH, "/q", "x");
    close(fd);
    if (ending == CLOSE_PORT)
        ck_assert_str_eq(relay_ask(&node.relay, "{\"do\": \"close-port\"}"), "{}");
    relay_begin_stop(&node.relay);
    await_closed_port();
    ck_assert(process_running(node.relay.process));
    daemon_let_go(&the_daemon);
    assert_exits(node.relay.process, 0);
    ck_assert_str_eq(node.relay.process->err, "");
    relay_kill(&node.relay);

    struct rdzv_client *client = connected_client();
    assert_ok(rdzv_queue_length(client, rdzv_str("q"), &length));
    ck_assert_uint_eq(length, count);
    rdzv_client_free(client);
}

START_TEST(a_relay_that_is_told_to_stop_passes_on_the_last_writes)
{
    assert_writes_outlast(_i);
}
END_TEST

START_TEST(a_relay_that_cannot_pass_on_the_last_writes_says_so)
{
    if (!getenv("RDZV_TEST_FULL"))
        skip_test("it waits out a long limit: set RDZV_TEST_FULL=1");

    int fd = start(NULL, NULL);
    daemon_kill(&the_daemon);
    SAY(fd, "bss", TORCH_SET, "/a", "1");
    close(fd);
    relay_begin_stop(&node.relay);
    process_wait_line(node.relay.process, "has not confirmed the last requests");
    process_wait(node.relay.process);
    relay_kill(&node.relay);
}
END_TEST

void add_outage_tests(Suite *suite)
{
    add_node_test(suite, a_wait_can_be_cancelled_in_an_outage, 1);
    add_node_test(suite, rdzv_timeout_ends_a_request_in_an_outage_but_no_wait, 1);
    add_node_test(suite, a_silent_upstream_is_replaced_under_pytorch, 1);
    add_node_test(suite, a_daemon_that_came_back_empty_ends_pytorchs_connections, 1);
    add_node_test(suite, a_session_counts_as_one_of_the_jobs_clients_until_it_ends, 1);
    add_node_test(suite, the_writes_of_a_rank_that_exits_in_an_outage_are_kept, 1);
    add_node_test(suite, a_relay_that_is_told_to_stop_passes_on_the_last_writes, ENDINGS);
    add_node_test(suite, a_relay_that_cannot_pass_on_the_last_writes_says_so, 1);
}
