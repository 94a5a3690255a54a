/* SPDX-License-Identifier: MIT */
/* Follows each wait to its cause: ranks that wait for nobody, a mismatch, a cycle, a long call. */
#pragma once

#include "diagnosis/waits.h"

/** Fills in where each wait leads, and the wait of each process. */
void graph_follow(struct waits *waits);

/** How surely @p participant is a cause of its wait. That is not at all, if it waits itself. */
enum certainty graph_certainty(const struct participant *participant);

/** Whether the verdict blames @p participant for @p end, a wait that is its own end. */
bool graph_blames(const struct wait *end, const struct participant *participant);

/** The lowest rank that is in the call of @p wait. There always is one. */
const struct participant *graph_first_waiter(const struct wait *wait);

/** For how long @p end has lasted with no progress on either side; 0 if it blames nobody. */
uint64_t graph_hung_ms(const struct wait *end);

static inline enum condition participant_condition(const struct participant *participant)
{
    return participant->process ? participant->process->condition : CONDITION_NO_REPORT;
}
