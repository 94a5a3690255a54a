/* SPDX-License-Identifier: MIT */
/* Finds the keys in a request that has arrived in part, for the core's preview. */
#pragma once

#include "daemon/core/core.h"

/** @p partial is the start of the client's next request. Call this each time that it grows. */
void look_ahead(struct client *client, struct rdzv_bytes partial);
