/* SPDX-License-Identifier: MIT */
/* The test program of the wait-for graph, and of the verdict that is drawn from it. */
#include "tests/unit/verdict/cases.h"

static TCase *add_case(Suite *suite, const char *name)
{
    TCase *tcase = suite_add_case(suite, name);

    tcase_add_checked_fixture(tcase, NULL, forget_reports);
    return tcase;
}

int main(void)
{
    Suite *suite = suite_create("verdict");

    add_wait_tests(add_case(suite, "waits"));
    add_state_tests(add_case(suite, "states"));
    add_key_wait_tests(add_case(suite, "key_waits"));
    add_limit_tests(add_case(suite, "limits"));
    add_program_tests(add_case(suite, "programs"));
    return suite_run(suite);
}
