/* SPDX-License-Identifier: MIT */
/* The cases of test_output. */
#pragma once

#include "tests/lib/files.h"
#include "tests/lib/suite.h"

void add_last_lines_tests(TCase *tcase);
void add_printer_tests(TCase *tcase);
void add_tail_tests(TCase *tcase);
