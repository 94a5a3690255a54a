/* SPDX-License-Identifier: MIT */
/*
 * Reports on ranks whose calls librdzv does not see, from the Python package and from launchers.
 * The daemon keeps each client's latest, in memory alone. These symbols are in RDZV_PRIVATE_2.
 */
#pragma once

#include "common/report.h"

/** Runs on any thread, with the client's lock held: it must not block, nor call librdzv. */
typedef void rdzv_probe_fn(void *context, bool wants_stacks);

/**
 * Call @p callback whenever the daemon wants a report: when somebody looks at the job, and on each
 * new connection. The daemon probes only clients that have sent one, so set this before connecting.
 * After a call with NULL returns, the old callback is not running and never will.
 */
RDZV_API void rdzv_client_on_probe(struct rdzv_client *client, rdzv_probe_fn *callback,
                                   void *context);

/**
 * Send @p ranks, of struct rdzv_rank_report, in place of any report that is still unsent. It copies
 * them, and never waits. A client that has no connection drops them, since the next one asks anew.
 * @param has_stacks They answer a probe that wanted stacks, even if no stack could be had.
 * @return RDZV_ERR_INVALID if rdzv_report_check() refuses them; or, once the daemon has forgotten
 *     this client, the reason for that.
 */
RDZV_API enum rdzv_status rdzv_client_report(struct rdzv_client *client, struct rdzv_list ranks,
                                             bool has_stacks);
