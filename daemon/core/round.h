/* SPDX-License-Identifier: MIT */
/*
 * A round is a collective that runs in the daemon: each rank sends one request, and waits for the
 * others. Barrier, broadcast, the gathers and split are numbered rounds. Join and shrink are not.
 */
#pragma once

#include "daemon/core/group.h"

enum {
    ROUND_TEXT_MAX = 48,
    MISSING_TEXT_MAX = 600
};

static inline bool op_is_numbered_round(unsigned op)
{
    return (op >= RDZV_OP_BARRIER && op <= RDZV_OP_SPLIT) || op == RDZV_OP_GATHERV ||
           op == RDZV_OP_BROADCASTV;
}

/** Refuse @p op for a member that already waits in a round. */
enum rdzv_status round_check_idle(const struct member *member, unsigned op);

/** Enter the member into its group's round, in which it waits as @p waiter. */
void round_enter(struct member *member, struct waiter *waiter);

/** End the round, giving the same answer to every rank that waits in it. */
void round_end(struct group *group, enum rdzv_status status, struct blob *body);

/** "join", "barrier #3" or "shrink", for the round in progress. Returns @p out. */
const char *round_describe(char out[ROUND_TEXT_MAX], const struct group *group);

/** "missing ranks 2,5-7 of 8". Returns @p out. */
const char *round_describe_missing(char out[MISSING_TEXT_MAX], const struct group *group);

/** The failure of a round in which the member's wait timed out or was cancelled. */
struct blob *round_explain_giving_up(const struct member *member, bool timed_out);

/** Whether the round in progress still needs the member. */
bool round_needs(const struct member *member);

#define ROUND_NAME(group) round_describe((char[ROUND_TEXT_MAX]){0}, group)
