/* SPDX-License-Identifier: MIT */
/* The test program of rdzv-run on one node. */
#include "tests/integration/run/launch.h"

int main(void)
{
    Suite *suite = suite_create("rdzv-run");

    add_parsing_tests(suite);
    add_usage_tests(suite);
    add_starting_tests(suite);
    add_output_tests(suite);
    add_console_tests(suite);
    add_log_tests(suite);
    add_stopping_tests(suite);
    add_device_tests(suite);
    add_finding_tests(suite);
    add_failure_tests(suite);
    add_job_tests(suite);
    add_restart_tests(suite);
    add_relay_tests(suite);
    return suite_run(suite);
}
