/* SPDX-License-Identifier: MIT */
/* Parses the keys of a partly received request, so core/early_lookup.c can look them up. */
#pragma once

#include "daemon/core/state.h"

/** @p partial is the start of the client's next request. Call this whenever more arrives. */
void partial_request_scan(struct client *client, bool torch_framing, struct rdzv_bytes partial);
