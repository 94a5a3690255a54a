/* SPDX-License-Identifier: MIT */
/* Decides when a rank is lost, and when its client is forgotten. */
#pragma once

#include "daemon/core/client.h"

/** When the member is lost, unless its client is heard from. */
uint64_t liveness_member_deadline(const struct member *member);

/** The first deadline of the client's ranks, or its own if it has none. */
uint64_t liveness_client_deadline(const struct client *client);

/** Set the client's timer to its next deadline. */
void liveness_schedule(struct client *client);

/** Bring the timer forward, if a new member needs that. */
void liveness_add_member(const struct member *member);

/** Call this before a member goes: it may have had far more time than its client. */
void liveness_remove_member(const struct member *member);
