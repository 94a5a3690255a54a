/* SPDX-License-Identifier: MIT */
/*
 * Failure records: what went wrong in a group, and which ranks are to blame. A failure is a blob
 * that holds the encoded body of its error reply. That body begins with the message, so blob_text()
 * reads a failure, and a failure can be stored wherever a message can, snapshots included.
 */
#pragma once

#include "common/ranges.h"
#include "daemon/core/group.h"

/** Who caused a failure. Any field may be NULL. */
struct blame {
    const struct member *member;     /* The lowest of the ranks to blame. */
    const struct rdzv_ranges *ranks; /* All of those ranks, if the member is not the only one. */
    const char *reason;
};

/** NULL if out of memory. */
struct blob *failure_new(const struct group *group, struct blame blame, const char *format, ...)
    PRINTF_LIKE(3);

/** Like rdzv_fail(), but the error detail is @p failure, whose reference is taken over. */
enum rdzv_status failure_refuse(enum rdzv_status status, struct blob *failure);

/** Encode the thread's error detail as a failure. NULL if out of memory. */
struct blob *failure_of_thread(struct account *account);

/** Decode @p failure, which may also be NULL or a plain message. */
void failure_read(enum rdzv_status status, const struct blob *failure, struct rdzv_failure *out);

/**
 * Count and log a failure. The job keeps it as last_failure, unless it is a mere consequence of an
 * earlier failure in the same attempt.
 */
void failure_note(const struct group *group, enum rdzv_status status, struct blob *failure);

/** A join or a shrink has succeeded in @p group, so its attempt has recovered from any failure. */
void failure_note_regrouping(const struct group *group);

/** A round of @p group has succeeded, so the group has recovered from any failed round. */
void failure_note_round(const struct group *group);

/** Whether the member was still heard from after the failure that ended its attempt. */
bool failure_was_survived_by(const struct member *member);
