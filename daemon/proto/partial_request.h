/* SPDX-License-Identifier: MIT */
/* Finds the keys in a request that has arrived in part, for the core's early look-up. */
#pragma once

#include "daemon/core/state.h"

/** @p partial is the start of the client's next request. Call this each time that it grows. */
void partial_request_scan(struct client *client, bool torch_framing, struct rdzv_bytes partial);
