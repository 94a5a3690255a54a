/* SPDX-License-Identifier: MIT */
/* librdzv and store-cli, against the real daemon. CK_RUN_CASE picks the tests of one file. */
#include "tests/integration/client/fixture.h"

int main(void)
{
    Suite *suite = suite_create("client");

    add_store_tests(suite);
    add_group_tests(suite);
    add_launcher_tests(suite);
    add_loss_tests(suite);
    add_connecting_tests(suite);
    add_name_tests(suite);
    add_process_tests(suite);
    add_interrupt_tests(suite);
    add_resuming_tests(suite);
    add_stall_tests(suite);
    add_bad_daemon_tests(suite);
    add_bad_client_tests(suite);
    add_version_tests(suite);
    add_cli_store_tests(suite);
    add_cli_job_tests(suite);
    return suite_run(suite);
}
