/* SPDX-License-Identifier: MIT */
/* The test program of looking into ranks from outside, and of showing their stacks. */
#include "tests/unit/stacks/cases.h"

int main(void)
{
    Suite *suite = suite_create("stacks");

    add_grouping_tests(suite_add_case(suite, "grouping"));
    add_process_tests(suite_add_case(suite, "process"));
    add_python_tests(suite_add_case(suite, "python"));
    return suite_run(suite);
}
