/* SPDX-License-Identifier: MIT */
/* The test program of what rdzv-run does with its ranks' output. */
#include "tests/unit/output/cases.h"

int main(void)
{
    Suite *suite = suite_create("output");

    add_last_lines_tests(suite_add_case(suite, "last_lines"));
    add_printer_tests(suite_add_case(suite, "printer"));
    add_tail_tests(suite_add_case(suite, "tail"));
    return suite_run(suite);
}
