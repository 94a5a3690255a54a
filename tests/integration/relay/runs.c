/* SPDX-License-Identifier: MIT */
/* Behind a relay, PyTorch's runs outlive the daemon's process, and so does their fencing. */
#include <unistd.h>

#include "tests/integration/relay/node.h"

static void start(void)
{
    static const char *const flags[] = {"--compact-after=4K", NULL};

    boot(flags);
    node_start_port_without_proxy(NULL);
}

START_TEST(a_live_run_keeps_its_keys_and_the_next_still_clears_them)
{
    start();
    form_group();

    int idle = open_rank(102);
    interrupt_daemon(_i);
    EXPECT_VALUE(ranks[0], GLOO_1, "old");
    EXPECT_VALUE(open_store(300), SEED, "old");
    SET(ranks[1], "/default_pg/0//1//cpu//0/1", "split");

    /* The run ends here, and its keys stay for the ranks that are still working. */
    leave(ranks[0]);
    interrupt_daemon(_i);
    EXPECT_VALUE(idle, SEED, "old");
    EXPECT_VALUE(ranks[1], GLOO_0, "old");

    int next = open_rank(200);
    EXPECT_ABSENT(next, SEED);
    SET(next, GLOO_0, "new");
    interrupt_daemon(_i);
    SAY(ranks[1], "bss", TORCH_SET, SEED, "late");
    EXPECT_CLOSE(ranks[1]);
    process_wait_line(node.relay.process, "its run has ended and another has begun");

    int last = open_rank(201);
    SET(last, GLOO_1, "new");
    EXPECT_VALUE(last, GLOO_0, "new");
    EXPECT_ABSENT(last, SEED);
}
END_TEST

START_TEST(a_second_run_beside_a_live_one_is_noticed_after_a_restart)
{
    start();
    form_group();
    interrupt_daemon(_i);

    int intruder = open_rank(200);
    SAY(intruder, "bss", TORCH_SET, GLOO_0, "other");
    EXPECT_CLOSE(intruder);
    EXPECT_CLOSE(ranks[0]);
    EXPECT_CLOSE(ranks[1]);
    process_wait_line(node.relay.process, "two runs share the PyTorch port");

    interrupt_daemon(_i);
    EXPECT_ABSENT(open_rank(300), GLOO_1);
}
END_TEST

START_TEST(the_sessions_of_a_killed_relay_are_no_second_run)
{
    start();
    form_group();
    relay_kill(&node.relay);
    node_start_port_without_proxy(NULL);

    int first = open_rank(200), second = open_rank(201);
    SET(first, GLOO_0, "new");
    SET(second, GLOO_1, "new");
    EXPECT_VALUE(first, GLOO_1, "new");
    EXPECT_VALUE(second, GLOO_0, "new");
    EXPECT_ABSENT(second, SEED);
}
END_TEST

/* Publishing an address a second time would begin a new run, and delete the other ranks'. */
START_TEST(an_address_whose_answer_was_lost_is_not_published_twice)
{
    node_start_with_journal(ARGS("--compact-after", "4K"));
    node_open_port();
    ranks[0] = open_rank(100);
    ranks[1] = open_rank(101);
    SET(ranks[0], GLOO_0, "address");
    proxy_set_mode(node.proxy, PROXY_DROP_REPLIES);
    SAY(ranks[1], "bss", TORCH_SET, GLOO_1, "address");
    CLI(0, "get", "--wait", &GLOO_1[1]);
    proxy_set_mode(node.proxy, PROXY_REFUSE);
    interrupt_daemon(_i);
    proxy_set_mode(node.proxy, PROXY_FORWARD);
    EXPECT_VALUE(ranks[1], GLOO_0, "address");
    EXPECT_VALUE(ranks[0], GLOO_1, "address");
}
END_TEST

void add_relay_run_tests(Suite *suite)
{
    add_node_test(suite, a_live_run_keeps_its_keys_and_the_next_still_clears_them, INTERRUPTIONS);
    add_node_test(suite, a_second_run_beside_a_live_one_is_noticed_after_a_restart, INTERRUPTIONS);
    add_node_test(suite, the_sessions_of_a_killed_relay_are_no_second_run, 1);
    add_node_test(suite, an_address_whose_answer_was_lost_is_not_published_twice, INTERRUPTIONS);
}
