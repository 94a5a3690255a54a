/* SPDX-License-Identifier: MIT */
/* The parts of the suite, one for each file. */
#pragma once

#include "tests/integration/client/fixture.h"

void add_elastic_tests(Suite *suite);
void add_record_tests(Suite *suite);
