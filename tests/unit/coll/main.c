/* SPDX-License-Identifier: MIT */
/* Runs the unit tests of the collectives. */
#include "tests/unit/coll/cases.h"

int main(void)
{
    Suite *suite = suite_create("collectives' parts");

    add_handover_cases(suite);
    add_kernel_cases(suite);
    add_lane_cases(suite);
    add_window_cases(suite);
    return suite_run(suite);
}
