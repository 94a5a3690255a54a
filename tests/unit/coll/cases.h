/* SPDX-License-Identifier: MIT */
/* Unit tests for the parts of librdzv-coll that need no communicator. */
#pragma once

#include "tests/lib/suite.h"

void add_fd_passing_cases(Suite *suite);
void add_kernel_cases(Suite *suite);
void add_staging_cases(Suite *suite);
void add_window_cases(Suite *suite);
