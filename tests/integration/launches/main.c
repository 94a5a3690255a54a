/* SPDX-License-Identifier: MIT */
/* What launchers ask of the real daemon. CK_RUN_CASE picks the tests of one file. */
#include "tests/integration/launches/cases.h"

int main(void)
{
    Suite *suite = suite_create("launches");

    add_elastic_tests(suite);
    add_record_tests(suite);
    return suite_run(suite);
}
