/* SPDX-License-Identifier: MIT */
/* The test program of common/. */
#include "tests/unit/common/cases.h"

int main(void)
{
    Suite *suite = suite_create("common");

    add_address_tests(suite_add_case(suite, "address"));
    add_endpoint_tests(suite_add_case(suite, "endpoint"));
    add_memory_tests(suite_add_case(suite, "memory"));
    add_suite_tests(suite_add_case(suite, "suite"));
    add_system_tests(suite_add_case(suite, "system"));
    add_text_tests(suite_add_case(suite, "text"));
    add_units_tests(suite_add_case(suite, "units"));
    add_wire_tests(suite_add_case(suite, "wire"));
    return suite_run(suite);
}
