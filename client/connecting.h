/* SPDX-License-Identifier: MIT */
/* Gets the session a link, and replaces one that has gone silent. It needs the client's lock. */
#pragma once

#include "client/state.h"

/** Begin the attempts that are due, and end those that are overdue. Returns when to do so next. */
uint64_t rdzv_session_keep_connected(struct rdzv_client *client, uint64_t now);

/** Act on the @p events, perhaps none, that poll() has reported for a candidate's link. */
void rdzv_session_advance_candidate(struct rdzv_client *client, struct rdzv_candidate *candidate,
                                    short events, uint64_t now);

/** Whether it is up to this client to leave its link for another daemon. A relay does so itself. */
static inline bool rdzv_session_may_fail_over(const struct rdzv_session *session)
{
    return session->direct.count > 1 && session->link->route == RDZV_LINK_DIRECT;
}
