/* SPDX-License-Identifier: MIT */
/*
 * Failures in groups. One is held as the body of the error that reports it, which begins with the
 * message: so blob_text() reads it, and it goes wherever a message does, snapshots included.
 */
#pragma once

#include "common/ranges.h"
#include "daemon/core/group.h"

/** Who is behind a failure. Any of these may be NULL. */
struct blame {
    const struct member *member;     /* The lowest of the ranks. */
    const struct rdzv_ranges *ranks; /* If they are not that member alone. */
    const char *reason;
};

/** NULL if out of memory. */
struct blob *failure_new(const struct group *group, struct blame blame, const char *format, ...)
    PRINTF_LIKE(3);

/** Refuse a request with a failure, as rdzv_fail() does with a message. Takes it over. */
enum rdzv_status failure_refuse(enum rdzv_status status, struct blob *failure);

/** What the thread last failed with, or NULL if out of memory. */
struct blob *failure_of_thread(struct account *account);

/** @p failure may be NULL, or a message alone. */
void failure_read(enum rdzv_status status, const struct blob *failure, struct rdzv_failure *out);

/** Count and log a failure. The job keeps it, unless it follows from the one that the job has. */
void failure_note(const struct group *group, enum rdzv_status status, struct blob *failure);

/** Note that a join or a shrink has made @p group. */
void failure_note_regrouping(const struct group *group);

/** Note that a round of @p group has succeeded. */
void failure_note_round(const struct group *group);

/** Whether the member was still heard from after a failure that ended its attempt. */
bool failure_was_survived_by(const struct member *member);
