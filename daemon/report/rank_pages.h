/* SPDX-License-Identifier: MIT */
/* Lists a job's reports for a verdict, a page at a time, so that other jobs get their turns. */
#pragma once

#include "daemon/core/job.h"

/**
 * Append items of struct rdzv_client_report, for the next clients of @p job and its children.
 * @param cursor 0 for the first page. Receives that of the next page, or 0 after the last.
 */
void report_rank_page(struct rdzv_buffer *out, const struct job *job, bool with_stacks,
                      uint64_t *cursor);
