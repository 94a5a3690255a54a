/* SPDX-License-Identifier: MIT */
/* Failure detection by heartbeat: the deadlines at which ranks are lost and clients expire. */
#pragma once

#include "daemon/core/client.h"

/**
 * When the member will be declared lost, unless its client is heard from. The allowance is the peer
 * timeout, or the resume grace if the peer has closed its connection.
 */
uint64_t liveness_member_deadline(const struct member *member);

/**
 * Whether the node of an overdue member has gone dark: its group has other present members there,
 * and all are gone in the same way as this one. It takes a pass over the group.
 */
bool liveness_node_is_dark(const struct member *overdue);

/** The earliest deadline of the client's present ranks, or its own if it has none. */
uint64_t liveness_client_deadline(const struct client *client);

/** Set the client's timer to its next deadline. */
void liveness_schedule(struct client *client);

/** Bring the client's timer forward, if the new member's deadline is earlier. */
void liveness_add_member(const struct member *member);

/** Call this before detaching a member, whose deadline may be far later than its client's. */
void liveness_remove_member(const struct member *member);
