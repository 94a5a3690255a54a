/* SPDX-License-Identifier: MIT */
/*
 * Adds events to the history. Call these only from a command that succeeds and is journalled, so
 * that a replay adds them again. None fails: an event that is over its family's rate limit, or for
 * which there is no memory, is dropped. Texts must already be escaped.
 */
#pragma once

#include "daemon/core/launch.h"

/** How a family's latest launch or attempt went. The texts last until the next event is added. */
struct family_result {
    const char *outcome; /* A launcher's, "failed" or "aborted"; NULL if nothing has ended. */
    const char *host;    /* Where it failed, or NULL. */
    int64_t rank;
};

struct family_result events_result_of(const struct job *head);

/** Whether the family's current attempt was found stuck in the last @p span_ms. */
bool events_have_hang_within(const struct job *job, uint64_t span_ms);

/* A child's creation and end are left out: its launch and its outcome say more. */
void event_note_creation(struct job *job, const struct client *creator);
void event_note_end(struct job *job, const char *cause);

void event_note_reset(struct job *job);
void event_note_abort(struct job *job, const char *message);

void event_note_launch(const struct launch *launch);
void event_note_lost_launcher(const struct launch *launch);

/** @param is_consequence Of an earlier failure in the same attempt. */
void event_note_failure(struct job *job, enum rdzv_status status, const struct blob *failure,
                        bool is_consequence);

void event_note_hang(struct job *job, struct rdzv_bytes host, struct rdzv_bytes message);

/**
 * Here the message and the culprit's host are the user's bytes.
 * @param was_hung The attempt's latest hang lasted until its ranks failed.
 */
void event_note_outcome(struct job *job, const struct launch_report *report,
                        const struct rdzv_culprit *culprit, bool was_hung);
