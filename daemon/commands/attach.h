/* SPDX-License-Identifier: MIT */
/* Attaches connections to clients, which are sessions, and detaches them. */
#pragma once

#include "daemon/core/state.h"

/** Handle a hello: attach @p link to a new or resumed client. Only success delivers a welcome. */
enum rdzv_status core_attach(struct core *core, struct link *link,
                             const struct rdzv_wire_request *request);

/** Attach @p link to a new PyTorch client in @p job. @p peer is its address, for reports. */
enum rdzv_status core_attach_torch(struct job *job, struct link *link, const char *peer);

/**
 * The connection is gone. Does nothing if the link has no client.
 * @param closed_by_peer The peer has probably died, so its ranks get only the resume grace.
 */
void core_detach(struct link *link, bool closed_by_peer);

/** Note that the link's client, if it has one, has just been heard from. */
void core_heard(struct link *link);

/**
 * Create a client, and its job if there is none. The caller has checked the peer's access.
 * @param torch_number Of a PyTorch session, in a replay. Otherwise 0.
 */
enum rdzv_status attach_new_client(struct core *core, const struct identity *who,
                                   const struct rdzv_wire_request *request, uint64_t torch_number,
                                   struct client **out);
