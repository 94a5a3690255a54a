/* SPDX-License-Identifier: MIT */
/* What the daemon does or suffers loses no live rank. Rank 1 speaks the protocol by hand. */
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/integration/client/fixture.h"
#include "tests/integration/client/raw.h"

enum {
    SHORT_PEER_TIMEOUT_MS = 1000,
    PAST_THE_LIMIT_MS = 1500, /* Longer than that, and than the default resume-grace. */
    DESCRIPTOR_LIMIT = 40,
};

static struct rdzv_client *client;
static struct rdzv_group *world; /* As rank 0 sees it. */
static struct rdzv_hello hello;  /* Rank 1's. */

static int reconnect(void)
{
    hello.connection++;
    return raw_client_with(the_daemon.endpoint, &hello);
}

/* Returns the socket of rank 1. */
static int form_world(uint64_t peer_timeout_ms)
{
    const struct rdzv_join fields = {.name = rdzv_str("world"), .rank = 1, .size = 2};

    hello = (struct rdzv_hello){
        .client_id = rdzv_str("0123456789abcdef"),
        .peer_timeout_ms = peer_timeout_ms,
        .job = rdzv_str("default"),
    };
    client = connected_client();

    int fd = reconnect();
    raw_send_request(fd,
                     &(struct rdzv_wire_request){
                         .op = RDZV_OP_JOIN, .id = 1, .timeout_ms = RDZV_NEVER, .join = fields});
    world = join(client, "world", 0, 2);
    ck_assert_int_eq(raw_read_answer(fd).status, RDZV_OK);
    return fd;
}

static void assert_rank_1_is_only_late(void)
{
    assert_fails(rdzv_group_barrier(world, PAST_THE_LIMIT_MS), RDZV_ERR_TIMEOUT, "rank 1");
}

static void assert_rank_1_is_lost(const char *cause)
{
    assert_fails(rdzv_group_barrier(world, 30000), RDZV_ERR_PEER_LOST, cause);
    rdzv_client_free(client);
}

static void ask_for_a_key(int fd)
{
    raw_send_request(fd,
                     &(struct rdzv_wire_request){.op = RDZV_OP_GET, .id = 2, .key = rdzv_str("a")});
    while (raw_read_answer(fd).id != 2)
        continue;
}

START_TEST(a_reconnection_that_was_abandoned_during_a_stall_is_no_death)
{
    /* Over TCP the kernel knows no user of a closed socket, so the hello would be refused. */
    restart_daemon(ARGS("--listen", formatted("unix:%s", temp_path("socket"))));

    int first = form_world(0);
    uint8_t greeting[RDZV_GREETING_SIZE];

    daemon_hold(&the_daemon);

    int abandoned = raw_connect(the_daemon.endpoint);
    hello.connection++;
    rdzv_greeting_encode(greeting, RDZV_CLIENT_MAGIC, RDZV_PROTOCOL_VERSION);
    ck_assert(raw_write(abandoned, greeting, sizeof(greeting)));
    raw_send_request(abandoned, &(struct rdzv_wire_request){.op = RDZV_OP_HELLO, .hello = hello});
    close(abandoned);
    daemon_let_go(&the_daemon);
    raw_await_close(first);
    assert_rank_1_is_only_late();

    int last = reconnect();
    ask_for_a_key(last);
    close(last);
    assert_rank_1_is_lost("its connection closed");
}
END_TEST

static void join_and_idle(int rank, int size)
{
    join(connected_client(), NULL, rank, size);
    pause();
}

START_TEST(a_rank_that_dies_after_an_upgrade_gets_only_the_resume_grace)
{
    struct process *peer = rank_start(join_and_idle, 1, 2, the_daemon.endpoint, NULL);

    client = connected_client();
    world = join(client, NULL, 0, 2);
    process_signal(the_daemon.process, SIGUSR2);
    process_wait_line(the_daemon.process, "upgrading in place");
    assert_rank_1_is_only_late();
    process_free(peer);
    assert_rank_1_is_lost("its connection closed");
}
END_TEST

START_TEST(after_a_restart_a_rank_has_time_to_dial_again_whatever_its_peer_timeout)
{
    const char *const *flags =
        ARGS("--listen", formatted("unix:%s", temp_path("socket")), "--state-dir", temp_path("s"));

    restart_daemon(flags);

    int first = form_world(SHORT_PEER_TIMEOUT_MS);
    daemon_kill(&the_daemon);
    close(first);
    the_daemon = daemon_start(flags);
    assert_rank_1_is_only_late();

    int second = reconnect();
    ask_for_a_key(second);
    assert_rank_1_is_lost("it was silent");
    close(second);
}
END_TEST

static void limit_descriptors(void)
{
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTOR_LIMIT, DESCRIPTOR_LIMIT});
}

START_TEST(a_rank_is_not_lost_while_the_daemon_has_no_descriptor_for_it)
{
    int others[DESCRIPTOR_LIMIT];

    daemon_stop(&the_daemon);
    the_daemon = daemon_start_with(NULL, &(struct process_options){.prepare = limit_descriptors});
    ck_assert_int_eq(setenv("RDZV_ENDPOINT", the_daemon.endpoint, 1), 0);

    int first = form_world(0);
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        others[i] = raw_connect(the_daemon.endpoint);
    process_wait_line(the_daemon.process, "new connections wait");
    close(first); /* As when a firewall resets it. */
    assert_rank_1_is_only_late();

    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        close(others[i]);

    int second = reconnect();
    ask_for_a_key(second);
    assert_ok(rdzv_group_status(world));
    close(second);
    assert_rank_1_is_lost("its connection closed");
}
END_TEST

void add_stall_tests(Suite *suite)
{
    add_daemon_case(suite, "stalls",
                    TESTS(a_reconnection_that_was_abandoned_during_a_stall_is_no_death,
                          a_rank_that_dies_after_an_upgrade_gets_only_the_resume_grace,
                          after_a_restart_a_rank_has_time_to_dial_again_whatever_its_peer_timeout,
                          a_rank_is_not_lost_while_the_daemon_has_no_descriptor_for_it));
}
