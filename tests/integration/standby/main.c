/* SPDX-License-Identifier: MIT */
/* The test program of the standby, on a local folder. tests/standby uses real shared storage. */
#include "tests/integration/standby/pair.h"

int main(void)
{
    Suite *suite = suite_create("standby");

    add_start_tests(suite);
    add_takeover_tests(suite);
    add_fencing_tests(suite);
    add_failover_tests(suite);
    return suite_run(suite);
}
