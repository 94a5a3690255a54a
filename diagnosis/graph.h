/* SPDX-License-Identifier: MIT */
/* Follows each wait to its cause: ranks that wait for nobody, a mismatch, or a circle. */
#pragma once

#include "diagnosis/waits.h"

/** Fills in each wait's second half, and the waits of each process. */
void graph_follow(struct waits *waits);

/** How surely @p party is a cause of its wait. That is not at all, if it waits itself. */
enum suspicion graph_suspicion(const struct party *party);

/** Whether the verdict blames @p party for @p end, a wait that is its own end. */
bool graph_blames(const struct wait *end, const struct party *party);

/** For how long @p end has lasted without progress by those that it waits for. */
uint64_t graph_hung_ms(const struct wait *end);

static inline enum condition party_condition(const struct party *party)
{
    return party->process ? party->process->condition : CONDITION_NO_REPORT;
}
