/* SPDX-License-Identifier: MIT */
/* Asks a daemon why a job is stuck, for store-cli and rdzv-run. Each takes an admin client. */
#pragma once

#include "diagnosis/verdict.h"

/** The longest waits in a job and its children that the daemon knows of without a probe, or 0. */
struct known_waits {
    uint64_t call_ms;  /* For other ranks: in a collective, a message, a join or a round. */
    uint64_t store_ms; /* Of PyTorch's clients, for keys. */
};

/** One cheap request, which disturbs no rank. */
enum rdzv_status diagnose_waits(struct rdzv_client *admin, const char *job,
                                struct known_waits *out);

struct diagnosis {
    json_t *report; /* What `job show --json` prints: the answer to JOB_SHOW, with the verdict. */
    struct verdict verdict;
};

/**
 * Probe the job's ranks, give them a moment to answer, and reach a verdict.
 * @param out Release it with diagnosis_free(), whatever the result.
 */
enum rdzv_status diagnose_job(struct rdzv_client *admin, const char *job, bool with_stacks,
                              struct diagnosis *out);

/** Append what `job show` opens with: the lines of a report's verdict, and its stacks if any. */
void diagnosis_render(struct rdzv_buffer *out, json_t *report);

/** Accepts a zeroed struct. */
void diagnosis_free(struct diagnosis *diagnosis);
