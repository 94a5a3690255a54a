/* SPDX-License-Identifier: MIT */
/* The cases of test_stacks. */
#pragma once

#include <unistd.h>

#include "common/clock.h"
#include "tests/lib/files.h"
#include "tests/lib/process.h"
#include "tests/lib/suite.h"

/** Wait until @p condition holds. The test's next assertion says what is wrong if it never does. */
#define await(condition)                                       \
    for (uint64_t deadline_ = rdzv_now_ms() + PROCESS_WAIT_MS; \
         !(condition) && rdzv_now_ms() < deadline_;)           \
    usleep(5000)

void add_grouping_tests(TCase *tcase);
void add_process_tests(TCase *tcase);
void add_python_tests(TCase *tcase);
