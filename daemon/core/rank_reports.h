/* SPDX-License-Identifier: MIT */
/*
 * Keeps what each client last reported about its ranks, and which clients are in a long call. None
 * of it is journalled, since a client reports again on each new connection. So a command that
 * depends on it needs a replay input.
 */
#pragma once

#include "common/report.h"
#include "daemon/core/state.h"

/** The ranks of one REPORT. */
struct stored_report {
    struct blob *ranks; /* NULL if there is none. */
    uint32_t count;
    uint64_t at_ms;
};

/** Only a client that has sent a REPORT has one. */
struct reporter {
    struct stored_report latest, with_stacks;
    enum rdzv_probe owed; /* What it has yet to send. RDZV_PROBE_HEARTBEAT is nothing. */
    uint64_t probed_ms;
    uint64_t second;  /* Of the clock, for the rate limit. */
    unsigned unasked; /* Reports within that second. */
};

/** A client's calls are known from two sources, each of which replaces only its own word. */
enum call_source {
    CALLS_OF_HEARTBEAT,
    CALLS_OF_REPORT,
    CALL_SOURCE_COUNT
};

struct long_call {
    uint64_t waited_ms; /* As of heard_ms. 0 if there is no such call. */
    uint64_t heard_ms;
};

/** How far the daemon's own diagnosis of a family has come. */
struct hang {
    /* Since when it has had a long call and has run. A call's own age includes any suspension. */
    uint64_t watched_ms;
    bool was_suspended; /* At the last probe. */
    uint64_t next_look_ms;
    uint64_t probed_ms; /* 0 unless its ranks have been asked, for the next verdict. */
    uint64_t found_ms;  /* When it was last found stuck. */
    uint64_t hung_ms;   /* For how long it had been so by then; 0 if it never was. */
    uint64_t seen_ms;   /* When the calls of that verdict were last seen to wait. */
    uint64_t fatal_ms;  /* When a client last went, during those calls or just after; or 0. */
};

/** Replace the client's report, unless this one is malformed or past a limit. */
void reports_accept(struct client *client, struct rdzv_list ranks, bool has_stacks);

/** The report to show, which may have no ranks. NULL if the client is no reporter. */
const struct stored_report *reports_current(const struct client *client, bool wants_stacks);

/** Note that the client's ranks have been in a call for up to @p waited_ms, or in none with 0. */
void reports_note_wait(struct client *client, enum call_source source, uint64_t waited_ms);

/** The client has hung up: it owes nothing, and waits for nobody. */
void reports_note_close(struct client *client);

/** Call this before the client is freed. */
void reports_forget(struct client *client);

/** For how long a rank of the job has been in a call that is long; or 0. */
uint64_t reports_longest_call_ms(const struct job *job);

/** The same for the job and its children. */
uint64_t reports_longest_family_call_ms(const struct job *job);

/** For how long the job or a child has been stuck; 0 once the calls of that verdict have ended. */
uint64_t reports_hung_ms(const struct job *job);

/** Whether a hang of the job's family has just ended with the exit of its ranks. */
bool reports_was_just_hung(const struct job *job);

/** Ask the ranks of the job and its children for their progress. */
void reports_probe(struct job *job, enum rdzv_probe wanted);

bool reports_are_owed_by(const struct client *client);

/** Whether any of the family's clients that are in a long call has answered its last probe. */
bool reports_waiter_has_answered(const struct job *head);

/** The clients of the job and its children that have yet to answer a probe. */
size_t reports_count_unanswered(const struct job *job);
