/* SPDX-License-Identifier: MIT */
/* Who is lost, and who is not, when a rank, the relay, the network or the daemon fails. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/integration/relay/node.h"

static void join_and_idle(int rank, int size)
{
    join(connected_client(), NULL, rank, size);
    pause();
}

static struct process *start_idle_rank(int rank, int size, const char *variable)
{
    struct process *process = node_start_rank(join_and_idle, rank, size, variable);

    process_wait_line(process, "through the relay");
    return process;
}

START_TEST(a_killed_rank_is_named_within_1s)
{
    node_start(NULL);

    struct process *victim = start_idle_rank(1, 2, NULL);
    struct rdzv_client *client = relayed_client();
    struct rdzv_group *world = join(client, NULL, 0, 2);
    uint64_t killed_at = rdzv_now_ms();

    process_signal(victim, SIGKILL);
    assert_fails(rdzv_group_barrier(world, 30000), RDZV_ERR_PEER_LOST, "rank 1");
    ck_assert_uint_lt(rdzv_now_ms() - killed_at, 1000);
    ck_assert_int_eq(rdzv_last_failure()->pid, victim->pid);
    ck_assert_int_eq(node.relayed, 1);
    process_free(victim);
    rdzv_client_free(client);
}
END_TEST

static atomic_bool is_done;

/* It does not wait for each answer, so the daemon seldom finds the relay's socket empty. */
static enum rdzv_status keep_busy(void *argument)
{
    enum {
        WINDOW = 32
    };
    int fd = *(int *)argument;

    for (uint64_t id = 1; !is_done; id++) {
        raw_send_request(fd, REQUEST(GET, .id = id));
        if (id > WINDOW)
            ck_assert_uint_eq(raw_read_answer(fd).id, id - WINDOW);
    }
    return RDZV_OK;
}

START_TEST(a_stopped_rank_is_named_though_its_neighbours_keep_the_relay_busy)
{
    node_start(NULL);

    struct process *victim = start_idle_rank(1, 2, "RDZV_PEER_TIMEOUT=500ms");
    struct rdzv_client *client = relayed_client();
    struct rdzv_group *world = join(client, NULL, 0, 2);
    int busy = raw_relayed_client("default");
    struct background *load = background_start(keep_busy, &busy);

    process_suspend(victim);
    assert_fails(rdzv_group_barrier(world, 30000), RDZV_ERR_PEER_LOST, "rank 1");
    ck_assert_int_eq(rdzv_last_failure()->rank_count, 1);
    is_done = true;
    assert_ok(background_finish(load));
    process_free(victim);
    rdzv_client_free(client);
}
END_TEST

START_TEST(the_ranks_of_a_dark_node_are_named_together)
{
    struct process *peers[3];

    node_start(NULL);
    setenv("RDZV_NODE", "b", 1);
    for (int i = 0; i < 3; i++)
        peers[i] = start_idle_rank(i + 1, 4, "RDZV_PEER_TIMEOUT=1s");
    unsetenv("RDZV_NODE");

    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, 0, 4);
    proxy_set_mode(node.proxy, PROXY_DROP_ALL);
    assert_fails(rdzv_group_barrier(world, 30000), RDZV_ERR_PEER_LOST, "lost ranks 1-3 (node b)");
    for (int i = 0; i < 3; i++)
        process_free(peers[i]);
    rdzv_client_free(client);
    proxy_set_mode(node.proxy, PROXY_REFUSE);
}
END_TEST

/* Two ranks behind the relay. The second waits in a barrier while the test does its harm. */
static struct rdzv_client *clients[2];
static struct rdzv_group *groups[2];
static struct background *waiting;

static enum rdzv_status join_as_rank_1(void *client)
{
    groups[1] = join(client, NULL, 1, 2);
    return RDZV_OK;
}

static void begin_barrier(int64_t peer_timeout_ms)
{
    struct rdzv_client_options options = node_options();

    options.peer_timeout_ms = peer_timeout_ms;
    clients[0] = client_of(&options);
    clients[1] = client_of(&options);

    struct background *joining = background_start(join_as_rank_1, clients[1]);
    groups[0] = join(clients[0], NULL, 0, 2);
    assert_ok(background_finish(joining));
    assert_ok(rdzv_add(clients[0], rdzv_str("n"), 1, NULL));
    waiting = background_start(call_barrier, groups[1]);
    await_report("default", "in barrier #1");
    ck_assert_int_eq(node.relayed, 2);
}

static void end_barrier(void)
{
    int64_t sum;

    assert_ok(rdzv_add(clients[0], rdzv_str("n"), 1, &sum));
    ck_assert_int_eq(sum, 2);
    assert_ok(rdzv_group_barrier(groups[0], 0));
    assert_ok(background_finish(waiting));
    for (int rank = 0; rank < 2; rank++)
        assert_ok(rdzv_group_leave(groups[rank]));
    for (int rank = 0; rank < 2; rank++)
        rdzv_client_free(clients[rank]);
}

START_TEST(ranks_carry_on_directly_when_the_relay_is_killed)
{
    node_start(NULL);
    begin_barrier(0);
    relay_kill(&node.relay);
    end_barrier();
    ck_assert_int_eq(node.direct, 2);
}
END_TEST

START_TEST(ranks_carry_on_directly_when_the_relay_is_stopped)
{
    node_start(NULL);
    begin_barrier(1500);
    process_suspend(node.relay.process);
    end_barrier();
    ck_assert_int_eq(node.direct, 2);
    process_signal(node.relay.process, SIGCONT);
}
END_TEST

START_TEST(a_silent_upstream_is_replaced_and_no_rank_is_lost)
{
    node_start(NULL);
    begin_barrier(1500);
    proxy_silence_open_connections(node.proxy);
    end_barrier();
    ck_assert_int_eq(node.direct, 0);
    ck_assert_uint_eq(proxy_counts(node.proxy).connections, 2);
}
END_TEST

START_TEST(ranks_stay_behind_the_relay_through_a_restart_and_an_upgrade)
{
    boot(NULL);
    node_start_relay(host.listen, NULL, NULL);
    begin_barrier(0);
    interrupt_daemon(_i ? UPGRADE : CRASH);
    end_barrier();
    ck_assert_int_ge(node.relayed, 4);
    ck_assert_int_eq(node.direct, 0);
}
END_TEST

void add_relay_loss_tests(Suite *suite)
{
    add_node_test(suite, a_killed_rank_is_named_within_1s, 1);
    add_node_test(suite, a_stopped_rank_is_named_though_its_neighbours_keep_the_relay_busy, 1);
    add_node_test(suite, the_ranks_of_a_dark_node_are_named_together, 1);
    add_node_test(suite, ranks_carry_on_directly_when_the_relay_is_killed, 1);
    add_node_test(suite, ranks_carry_on_directly_when_the_relay_is_stopped, 1);
    add_node_test(suite, a_silent_upstream_is_replaced_and_no_rank_is_lost, 1);
    add_node_test(suite, ranks_stay_behind_the_relay_through_a_restart_and_an_upgrade, 2);
}
