/* SPDX-License-Identifier: MIT */
/* Where rdzvd differs from accidental behaviour of PyTorch's server, on which no client relies. */
#include "tests/integration/torch/fixture.h"

static int waiter, writer;

static void connect_two(void)
{
    start(NULL);
    waiter = greet(job_port);
    writer = greet(job_port);
}

static void wait_for(int fd, const char *key)
{
    SAY(fd, "bns", TORCH_WAIT, 1, key);
    EXPECT_NOTHING(fd);
}

static void write_to(enum torch_opcode opcode, const char *key, const char *value)
{
    SAY(writer, "bss", opcode, key, value);
    EXPECT_NOTHING(writer);
}

START_TEST(a_wrong_magic_number_closes_at_once)
{
    int fd = dial(job_port);

    send_bytes(fd, "\0\1\2\3\4", 5);
    EXPECT_CLOSE(fd);
}
END_TEST

START_TEST(a_request_before_the_greeting_closes)
{
    int fd = dial(job_port);

    send_bytes(fd, (char[]){TORCH_PING, 1, 2, 3, 4}, 5);
    EXPECT_CLOSE(fd);
}
END_TEST

START_TEST(the_greeting_may_come_in_pieces)
{
    int fd = dial(job_port);

    send_bytes(fd, TORCH_GREETING, 2);
    settle();
    send_bytes(fd, &TORCH_GREETING[2], 3);
    EXPECT_NOTHING(fd);
}
END_TEST

START_TEST(a_compare_set_that_stores_nothing_wakes_nobody)
{
    wait_for(waiter, "/a");
    SAY(writer, "bsss", TORCH_COMPARE_SET, "/a", "expected", "new");
    EXPECT(writer, "s", "expected");
    EXPECT_NOTHING(waiter);

    SAY(waiter, "bsn", TORCH_BARRIER, "/b", 2);
    EXPECT_NOTHING(waiter);
    SAY(writer, "bsss", TORCH_COMPARE_SET, "/b", "7", "new");
    EXPECT(writer, "s", "1");
    EXPECT_NOTHING(waiter);
}
END_TEST

START_TEST(an_add_that_ends_its_own_wait_is_answered_after_the_wake)
{
    wait_for(waiter, "/a");
    SAY(waiter, "bsn", TORCH_ADD, "/a", 7);
    EXPECT(waiter, "bn", 0, 7);
}
END_TEST

START_TEST(a_second_wait_replaces_the_first)
{
    wait_for(waiter, "/a");
    wait_for(waiter, "/b");
    write_to(TORCH_SET, "/a", "1");
    EXPECT_NOTHING(waiter);
    write_to(TORCH_SET, "/b", "1");
    EXPECT(waiter, "b", 0);
    EXPECT_NOTHING(waiter);
}
END_TEST

START_TEST(a_multi_set_applies_once_it_is_whole)
{
    SAY(waiter, "bnsssn", TORCH_MULTI_SET, 2, "/a", "1", "/b", 1);
    settle();
    SAY(writer, "b", TORCH_NUM_KEYS);
    EXPECT(writer, "n", 0);
    SAY(waiter, "b", '2');
    EXPECT_NOTHING(waiter);
    write_to(TORCH_SET, "/a", "later");
    SAY(waiter, "bnss", TORCH_MULTI_GET, 2, "/a", "/b");
    EXPECT(waiter, "ss", "later", "2");
}
END_TEST

static void wait_for_an_item_and_pop_it(void)
{
    wait_for(waiter, "/q");
    write_to(TORCH_QUEUE_PUSH, "/q", "x");
    SAY(waiter, "bs", TORCH_QUEUE_POP, "/q");
    EXPECT(waiter, "bns", 0, 1, "x");
}

START_TEST(a_push_does_not_end_the_later_wait_of_a_client_that_it_woke)
{
    wait_for_an_item_and_pop_it();
    wait_for(waiter, "/a");
    write_to(TORCH_QUEUE_PUSH, "/q", "y");
    EXPECT_NOTHING(waiter);
}
END_TEST

START_TEST(a_client_that_waits_again_goes_to_the_back_of_the_line)
{
    int other = greet(job_port);

    wait_for_an_item_and_pop_it();
    wait_for(other, "/q");
    wait_for(waiter, "/q");
    write_to(TORCH_QUEUE_PUSH, "/q", "y");
    EXPECT_NOTHING(waiter);
    EXPECT(other, "b", 0);
}
END_TEST

START_TEST(a_queue_with_an_item_is_present_beside_an_absent_key)
{
    write_to(TORCH_QUEUE_PUSH, "/q", "x");
    SAY(waiter, "bnss", TORCH_WAIT, 2, "/q", "/a");
    EXPECT_NOTHING(waiter);
    write_to(TORCH_SET, "/a", "1");
    EXPECT(waiter, "b", 0);
}
END_TEST

START_TEST(two_pushes_count_as_one_name)
{
    SAY(waiter, "bnss", TORCH_WAIT, 2, "/q", "/a");
    EXPECT_NOTHING(waiter);
    write_to(TORCH_QUEUE_PUSH, "/q", "x");
    write_to(TORCH_QUEUE_PUSH, "/q", "y");
    EXPECT_NOTHING(waiter);
    write_to(TORCH_SET, "/a", "1");
    EXPECT(waiter, "b", 0);
}
END_TEST

void add_quirk_tests(TCase *tcase)
{
    tcase_add_checked_fixture(tcase, connect_two, stop);
    tcase_add_test(tcase, a_wrong_magic_number_closes_at_once);
    tcase_add_test(tcase, a_request_before_the_greeting_closes);
    tcase_add_test(tcase, the_greeting_may_come_in_pieces);
    tcase_add_test(tcase, a_compare_set_that_stores_nothing_wakes_nobody);
    tcase_add_test(tcase, an_add_that_ends_its_own_wait_is_answered_after_the_wake);
    tcase_add_test(tcase, a_second_wait_replaces_the_first);
    tcase_add_test(tcase, a_multi_set_applies_once_it_is_whole);
    tcase_add_test(tcase, a_push_does_not_end_the_later_wait_of_a_client_that_it_woke);
    tcase_add_test(tcase, a_client_that_waits_again_goes_to_the_back_of_the_line);
    tcase_add_test(tcase, a_queue_with_an_item_is_present_beside_an_absent_key);
    tcase_add_test(tcase, two_pushes_count_as_one_name);
}
