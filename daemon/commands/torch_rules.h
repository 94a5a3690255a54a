/* SPDX-License-Identifier: MIT */
/* Isolates successive runs on one PyTorch port. The rules are at the top of torch_rules.c. */
#pragma once

#include "daemon/core/state.h"

/**
 * Whether a request on keys may run now. False means one of three things: the link was rejected,
 * the link has yielded and must ask again in its next turn, or the request has no reply and is to
 * be skipped. The call may close other connections of the job.
 */
bool torch_rules_admit(struct client *client, const struct rdzv_wire_request *request);
