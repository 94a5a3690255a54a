/* SPDX-License-Identifier: MIT */
/*
 * Keeps what each client last reported about its ranks, and which clients are in a long call. None
 * of it is journalled, and no other command's result depends on it: a client reports again on each
 * new connection.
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

/** For how long a rank of the job or its children has been in a call that is long; or 0. */
uint64_t reports_longest_call_ms(const struct job *job);

/** Ask the ranks of the job and its children for their progress. */
void reports_probe(struct job *job, enum rdzv_probe wanted);

bool reports_are_owed_by(const struct client *client);

/** The clients of the job and its children that have yet to answer a probe. */
size_t reports_count_unanswered(const struct job *job);
