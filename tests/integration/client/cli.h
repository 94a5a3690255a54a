/* SPDX-License-Identifier: MIT */
/* Runs store-cli against RDZV_ENDPOINT. */
#pragma once

#include "tests/integration/client/fixture.h"

#define cli_start(...) process_start(ARGS(STORE_CLI, __VA_ARGS__), NULL)

/** Require a program's status and exactly this output, and release it. */
#define assert_prints(program, status, output) \
    do {                                       \
        struct process *run_ = (program);      \
        assert_exits(run_, status);            \
        ck_assert_str_eq(run_->out, output);   \
        process_free(run_);                    \
    } while (0)

/** Require a program's status and @p part in its complaint, and release it. */
#define assert_complains(program, status, part) \
    do {                                        \
        struct process *run_ = (program);       \
        assert_exits(run_, status);             \
        assert_contains(run_->err, part);       \
        process_free(run_);                     \
    } while (0)

#define assert_cli(output, ...) assert_prints(cli_start(__VA_ARGS__), 0, output)
#define assert_cli_fails(status, part, ...) assert_complains(cli_start(__VA_ARGS__), status, part)
