/* SPDX-License-Identifier: MIT */
/* PyTorch's runs stay isolated from each other across the daemon's restarts and upgrades. */
#include "tests/integration/torch/fixture.h"

static const char *state_folder;

static void start_with_journal(void)
{
    state_folder = temp_folder();
    start(ARGS("--state-dir", state_folder));
}

START_TEST(a_restart_revives_no_key_and_ends_the_run)
{
    form_group();
    SAY(ranks[0], "bssbss", TORCH_SET, "/mine", "kept", TORCH_QUEUE_PUSH, "/default_pg/q", "old");
    leave(ranks[0]);

    int next = open_rank(200);
    SET(next, GLOO_0, "new");
    crash();
    start(ARGS("--state-dir", state_folder));
    ck_assert_str_eq(CLI(0, "keys", "default_pg/")->out, "default_pg/0//cpu//0/0\n");
    ck_assert_str_eq(CLI(0, "get", "default_pg/0//cpu//0/0")->out, "new");
    CLI(1, "pop", "default_pg/q");

    next = open_rank(301);
    EXPECT_ABSENT(next, GLOO_0);
    EXPECT_VALUE(next, "/mine", "kept");
}
END_TEST

START_TEST(upgrades_change_nothing_about_runs)
{
    int early = open_rank(100);

    SET(early, GLOO_0, "old");
    upgrade_and_wait();

    int late = open_rank(101);
    int idle = open_rank(102);
    SET(late, GLOO_1, "old");
    EXPECT_VALUE(late, GLOO_0, "old");
    leave(early);
    upgrade_and_wait();
    EXPECT_VALUE(idle, GLOO_0, "old");

    int next = open_rank(200);
    SET(next, GLOO_0, "new");
    EXPECT_ABSENT(next, GLOO_1);
    upgrade_and_wait();
    SAY(late, "bs", TORCH_GET, GLOO_0);
    EXPECT_CLOSE(late);

    int intruder = open_rank(300);
    SAY(intruder, "bss", TORCH_SET, GLOO_0, "other");
    EXPECT_CLOSE(intruder);
    EXPECT_CLOSE(next);
}
END_TEST

START_TEST(an_upgrade_may_interrupt_the_deleting)
{
    form_group();
    set_many(ranks[0]);
    leave(ranks[0]);

    int next = open_rank(200);
    SAY(next, "bssb", TORCH_SET, GLOO_0, "new", TORCH_NUM_KEYS);
    upgrade_and_wait();
    EXPECT(next, "n", MANY_KEYS / 2 + 2); /* The count includes the address and "init/". */
}
END_TEST

void add_lasting_run_tests(TCase *tcase)
{
    tcase_add_checked_fixture(tcase, start_with_journal, stop);
    tcase_add_test(tcase, a_restart_revives_no_key_and_ends_the_run);
    tcase_add_test(tcase, upgrades_change_nothing_about_runs);
    tcase_add_test(tcase, an_upgrade_may_interrupt_the_deleting);
}
