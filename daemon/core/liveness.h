/* SPDX-License-Identifier: MIT */
/* Decides when a rank is lost, and when its client is forgotten. */
#pragma once

#include "daemon/commands/command.h"
#include "daemon/core/client.h"

/** Set the client's timer to its next deadline. */
void liveness_schedule(struct client *client);

/** Bring the timer forward, if a new member needs that. */
void liveness_add_member(const struct member *member);

/** Call this before a member goes: it may have had far more time than its client. */
void liveness_remove_member(const struct member *member);

/** Take the first or the next step in ending the call's client, which may free it. */
void liveness_end_client(struct call *call);

void liveness_on_timer(struct timer *timer);
