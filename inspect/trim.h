/* SPDX-License-Identifier: MIT */
/* Cuts a deep stack down to what a report has room for. */
#pragma once

#include "common/report.h"

/**
 * Append as many of the encoded @p frames as fit in RDZV_REPORT_STACK_MAX, in their order. The
 * innermost frames and the user's own are the last to go. Returns how many it has appended.
 */
uint32_t rdzv_trim_stack(struct rdzv_bytes frames, struct rdzv_buffer *out);
