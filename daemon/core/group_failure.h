/* SPDX-License-Identifier: MIT */
/* Failure propagation: what a group does when a rank leaves, is lost, times out or cancels. */
#pragma once

#include "daemon/core/group.h"

/**
 * Fail the group permanently, unless it has failed already. A forming group is freed. Takes over
 * the reference to @p message.
 */
void group_fail(struct group *group, enum rdzv_status status, struct blob *message);

/** Like group_fail(), but the job neither logs nor keeps the failure. Borrows @p message. */
void group_fail_quietly(struct group *group, enum rdzv_status status, struct blob *message);

/** RDZV_OK, or the status of the group's failure, with the error detail set. */
enum rdzv_status group_check_health(const struct group *group);

/** Fail the open round, also for the ranks that enter it later. Takes over @p message. */
void round_fail(struct group *group, enum rdzv_status status, struct blob *message);

/** Fail the open round, because it needs @p leaver, which has left the group. */
void round_fail_for_leaver(struct group *group, const struct member *leaver);

/** The member's wait timed out or was cancelled. Fail the round, naming the missing ranks. */
void round_give_up(struct member *member, enum rdzv_status status);

/** The rank leaves, after entering @p calls_entered collectives. That may free its group. */
void member_leave(struct member *member, uint64_t calls_entered);

/** Declare a present member lost, and fail its group. A forming group is freed with its members. */
void member_lose(struct member *member, const char *cause);

/** Like member_lose(), for all the present members on the node of @p first, in one failure. */
void member_lose_with_node(struct member *first, const char *cause);

/** How many members removing this one touches: all of them, if its group fails or is freed. */
size_t member_removal_cost(const struct member *member);

/**
 * Release the members of a client that is ending. Those that have not left are declared lost.
 * @return The cost, counted in members touched. The call stops once the cost reaches @p most.
 */
size_t members_abandon(struct client *client, size_t most);

/** Send the group's failure, if any, to the member's client. */
void member_announce_failure(const struct member *member);

/**
 * Store the progress that a heartbeat reports. Returns true if that fails the group, because the
 * member has entered a collective that needs a rank that has left.
 */
bool member_note_progress(struct member *member, const struct rdzv_progress *progress);
