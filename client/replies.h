/* SPDX-License-Identifier: MIT */
/* What comes in on the session's link. Everything here needs the client's lock. */
#pragma once

#include "client/state.h"

/** Handle every whole reply. @p status is the result of the read, and a failure closes the link. */
void rdzv_session_drain(struct rdzv_client *client, enum rdzv_status status);

/** The daemon has forgotten this client: close its links, and fail its groups and calls. */
void rdzv_session_expel(struct rdzv_client *client, const struct rdzv_failure *failure);

void rdzv_session_ask_for_report(const struct rdzv_session *session, bool wants_stacks);

/** Keep the thread's error as the reason why there is no link. */
void rdzv_session_save_error(struct rdzv_session *session);
