/* SPDX-License-Identifier: MIT */
/* Assertions on what a call of librdzv returns. A failed one shows rdzv_errmsg(). */
#pragma once

#include <rdzv/rdzv.h>

#include "tests/lib/suite.h"

#define assert_status(call, expected)                                                  \
    do {                                                                               \
        enum rdzv_status status_ = (call);                                             \
        ck_assert_msg(status_ == (expected), "expected \"%s\", got \"%s\": %s",        \
                      rdzv_strerror(expected), rdzv_strerror(status_), rdzv_errmsg()); \
    } while (0)

#define assert_ok(call) assert_status(call, RDZV_OK)

#define assert_fails(call, expected, part)    \
    do {                                      \
        assert_status(call, expected);        \
        assert_contains(rdzv_errmsg(), part); \
    } while (0)
