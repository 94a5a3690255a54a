/* SPDX-License-Identifier: MIT */
/* Deterministic simulation tests of the daemon's core. */
#include "tests/sim/sim.h"

int main(void)
{
    Suite *suite = suite_create("sim");

    add_structure_tests(suite);
    add_model_tests(suite);
    add_group_tests(suite);
    add_loss_tests(suite);
    add_bad_rank_tests(suite);
    add_dark_node_tests(suite);
    add_failure_tests(suite);
    add_many_group_tests(suite);
    add_elastic_tests(suite);
    add_elastic_churn_tests(suite);
    add_launch_tests(suite);
    add_history_tests(suite);
    add_report_tests(suite);
    add_job_tests(suite);
    add_child_tests(suite);
    add_lifetime_tests(suite);
    add_long_list_tests(suite);
    add_journal_tests(suite);
    add_restart_tests(suite);
    return suite_run(suite);
}
