/* SPDX-License-Identifier: MIT */
/* The parts of the test program of common/. */
#pragma once

#include "common/util.h"
#include "tests/lib/suite.h"

void add_address_tests(TCase *tcase);
void add_endpoint_tests(TCase *tcase);
void add_memory_tests(TCase *tcase);
void add_suite_tests(TCase *tcase);
void add_system_tests(TCase *tcase);
void add_text_tests(TCase *tcase);
void add_units_tests(TCase *tcase);
void add_wire_tests(TCase *tcase);
