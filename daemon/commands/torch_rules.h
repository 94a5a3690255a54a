/* SPDX-License-Identifier: MIT */
/* Keeps the runs on a PyTorch port apart. The rules are at the top of torch_rules.c. */
#pragma once

#include "daemon/core/state.h"

/**
 * Whether a request on keys may run now. If not, the link has been rejected; or has yielded,
 * and must ask again in its next turn; or the request, which has no reply, is to be skipped.
 * The job's other connections may be closed.
 */
bool torch_rules_admit(struct client *client, const struct rdzv_wire_request *request);
