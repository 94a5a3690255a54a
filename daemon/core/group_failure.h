/* SPDX-License-Identifier: MIT */
/* Fails groups and rounds: when a rank leaves or is lost, or when a wait is given up. */
#pragma once

#include "daemon/core/group.h"

/** Fail the group for good, unless it has failed, and free a forming one. Takes over @p message. */
void group_fail(struct group *group, enum rdzv_status status, struct blob *message);

/** The same, with no note in the job's log and report. It only borrows @p message. */
void group_fail_quietly(struct group *group, enum rdzv_status status, struct blob *message);

/** RDZV_OK, or the group's failure with its detail. */
enum rdzv_status group_check_health(const struct group *group);

/** Fail the open round, now and for its latecomers. Takes over @p message. */
void round_fail(struct group *group, enum rdzv_status status, struct blob *message);

/** Fail the open round, which can never have @p leaver. */
void round_fail_for_leaver(struct group *group, const struct member *leaver);

/** The member's wait timed out or was cancelled: fail the round for all, naming the missing. */
void round_give_up(struct member *member, enum rdzv_status status);

/** The rank leaves, after entering @p calls_entered collectives. That may free its group. */
void member_leave(struct member *member, uint64_t calls_entered);

/** Declare a present member lost. In a forming group, that frees it. */
void member_lose(struct member *member, const char *cause);

/** How many members are touched when this one goes: all, if its group fails or is freed. */
size_t member_removal_cost(const struct member *member);

/**
 * The client is going away: let go of its members, and lose those that are present.
 * @return The cost, counted in members. It stops once that has reached @p most.
 */
size_t members_abandon(struct client *client, size_t most);

/** Send the group's failure, if any, to the member's client. */
void member_announce_failure(const struct member *member);

/** Returns whether that failed the group, by showing that a collective needs a rank that left. */
bool member_note_progress(struct member *member, const struct rdzv_progress *progress);
