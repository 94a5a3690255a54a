/* SPDX-License-Identifier: MIT */
/* What every test program shares: its main function's body and a few assertions. */
#pragma once

#include <check.h>
#include <string.h>

#define assert_contains(text, part)                                                          \
    do {                                                                                     \
        const char *text_ = (text);                                                          \
        const char *part_ = (part);                                                          \
        ck_assert_msg(strstr(text_, part_), "expected \"%s\" in \"%.1500s\"", part_, text_); \
    } while (0)

/** Add a case to @p suite, with a time limit that only a hang reaches, under sanitizers too. */
TCase *suite_add_case(Suite *suite, const char *name);

/**
 * Run and free @p suite, without the variables of any job that the tests were started from. In a
 * rank (see ranks.h), run its function instead. Returns the program's exit status.
 */
int suite_run(Suite *suite);
