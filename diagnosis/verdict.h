/* SPDX-License-Identifier: MIT */
/*
 * Says who holds a job up. It builds a wait-for graph from the reports of the job's ranks, and
 * follows it across groups to the ranks that wait for nobody. It does no I/O and keeps no state, so
 * any thread may call. Its cost is about linear in the size of the reports, whatever they claim.
 */
#pragma once

#include <jansson.h>

#include "common/report.h"

struct verdict_options {
    const char *job;   /* Lines about one of its children begin with the child's name. */
    bool has_stacks;   /* Group the stacks that the reports have. */
    uint64_t store_ms; /* The longest that a client of PyTorch has waited for keys, or 0. */
};

/** Every text in it is printable ASCII. */
struct verdict {
    /* Sentences, the most telling first, without those that the daemon's own verdict has. */
    json_t *lines;
    /* The most telling of all, with the place of its first missing rank; or NULL. */
    json_t *headline;
    /* Sentences about ranks that cannot report, and which the lines do not name. */
    json_t *notes;
    const char *blind_note; /* The first of those about ranks whose calls are unknown; or NULL. */
    json_t *stuck;  /* The field of that name in `job show --json`; JSON's null if nothing waits. */
    json_t *stacks; /* Likewise. NULL unless the options have stacks. */

    /* For how long ranks have waited for others, with no progress on either side; or 0. */
    uint64_t hung_ms;
    /* Since any rank last entered or finished a call. RDZV_NEVER if none reports its calls. */
    uint64_t idle_ms;
    bool knows_a_stack;
    bool all_are_stopped;          /* As a suspended job's ranks are. */
    char host[RDZV_LABEL_MAX + 1]; /* Of the first missing rank. Empty if it is not known. */
};

/**
 * @param reports Items of struct rdzv_client_report, from the pages of JOB_REPORTS. Any bytes are
 *     safe: what follows a malformed item is ignored.
 * @param out Release it with verdict_free(), whatever the result. It borrows nothing.
 */
enum rdzv_status verdict_reach(struct rdzv_bytes reports, const struct verdict_options *options,
                               struct verdict *out);

/** Accepts a zeroed struct. */
void verdict_free(struct verdict *verdict);
