/* SPDX-License-Identifier: MIT */
/* The launchers find each other, check that they belong together, and number the ranks. */
#pragma once

#include "tools/rdzv-run/nodes.h"
#include "tools/rdzv-run/outcome.h"

/**
 * Meet the other nodes of a job of fixed size, if it has any.
 * @param problem Why this node cannot run, which then fails the join on all nodes; or NULL.
 */
enum rdzv_status launchers_join(struct nodes *nodes, const char *problem, uint64_t timeout_ms);

/**
 * Check this node's health, and wait for a place in an elastic job's next attempt.
 * @param end If there is none, as when the job ends while we are a spare, receives our outcome.
 */
bool launchers_join_elastic(struct nodes *nodes, struct outcome *end);

/** Tell an elastic job's spares how it has ended. */
void launchers_end_elastic(struct nodes *nodes, const struct outcome *outcome);
