/* SPDX-License-Identifier: MIT */
/* The test cases that hold for every kind of memory, and bodies that other suites reuse. */
#pragma once

#include "tests/gpu/cases/job.h"

void add_result_cases(Suite *suite);
void add_bad_input_cases(Suite *suite);
void add_failure_cases(Suite *suite);

/* Bodies that check results: at small sizes; at large ones, for 3 ranks; and after a split of 5. */
void every_collective(struct rank *self);
void megabytes(struct rank *self);
void split_and_free(struct rank *self);

/** A body: run settings.argument mixed trials. */
void mixed_trials(struct rank *self);

/** A body: repeat the operation settings.argument until that fails. */
void repeat_until_loss(struct rank *self);

/** Kill one of three ranks. Require that the survivors name it within 2 s, and end cleanly. */
void kill_a_rank_during(int operation, enum rdzv_transport transport);

/** For a body: print the failure of the last call, and when it came. */
void report_failure(enum rdzv_status status);

/** For a body: free the communicator, when a GPU may have faulted on a dead rank's memory. */
void free_after_fault(struct rank *self);

/** Require that every surviving rank reports @p text, within @p limit_ms of @p since_ms. */
void require_reports(struct ranks *ranks, const char *text, uint64_t since_ms, uint64_t limit_ms);
