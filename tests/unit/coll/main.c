/* SPDX-License-Identifier: MIT */
/* Runs the unit tests of the collectives. */
#include "tests/unit/coll/cases.h"

int main(void)
{
    Suite *suite = suite_create("collectives' parts");

    add_fd_passing_cases(suite);
    add_kernel_cases(suite);
    add_staging_cases(suite);
    add_window_cases(suite);
    return suite_run(suite);
}
