/* SPDX-License-Identifier: MIT */
/* What heartbeats say of the ranks' calls. The client's lock must be held. */
#pragma once

#include "client/state.h"

/** Append an item of struct rdzv_progress for each group that has had a call. Returns how many. */
uint32_t rdzv_progress_list(struct rdzv_buffer *out, struct rdzv_client *client, uint64_t now);

/**
 * Whether a call has become long, or a long one has ended, since the last list. The daemon must
 * then be told at once. It is cheap to ask often, and must be asked at every tick of the run clock.
 */
bool rdzv_progress_has_news(struct rdzv_client *client, uint64_t now);
