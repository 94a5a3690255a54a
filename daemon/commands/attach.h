/* SPDX-License-Identifier: MIT */
/* Ties connections to clients. */
#pragma once

#include "daemon/core/state.h"

/** Give @p link a new or a returning client, and deliver the welcome. A failure delivers none. */
enum rdzv_status core_attach(struct core *core, struct link *link,
                             const struct rdzv_wire_request *request);

/** Give @p link a client in @p job. @p peer is its address, for reports. */
enum rdzv_status core_attach_torch(struct job *job, struct link *link, const char *peer);

/**
 * The connection is gone. Harmless if the link has no client.
 * @param closed_by_peer Its process has probably died, so its ranks get only the resume grace.
 */
void core_detach(struct link *link, bool closed_by_peer);

/** Note a sign of life. Harmless if the link has no client. */
void core_heard(struct link *link);

/** Make a client, and its job if there is none. The peer's right to that has been checked. */
enum rdzv_status attach_new_client(struct core *core, const struct identity *who,
                                   const struct rdzv_hello *hello, struct client **out);
