/* SPDX-License-Identifier: MIT */
/* The test program of restarts, crashes and upgrades. */
#include "tests/integration/durability/host.h"

int main(void)
{
    Suite *suite = suite_create("durability");

    add_crash_tests(suite);
    add_restart_tests(suite);
    add_disk_tests(suite);
    add_space_tests(suite);
    add_sync_tests(suite);
    add_power_tests(suite);
    add_upgrade_tests(suite);
    add_format_tests(suite);
    add_replay_tests(suite);
    add_launch_tests(suite);
    add_children_tests(suite);
    add_history_tests(suite);
    add_churn_tests(suite);
    return suite_run(suite);
}
