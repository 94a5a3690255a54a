/* SPDX-License-Identifier: MIT */
/* The end of an attempt, on which all nodes agree: how it went, and what comes next. */
#pragma once

#include "tools/rdzv-run/hang.h"
#include "tools/rdzv-run/nodes.h"
#include "tools/rdzv-run/outcome.h"

/**
 * Wait until no node has ranks, and replace our own outcome with that of the job. A node that
 * leaves an elastic job keeps its own. If the nodes must meet anew, nodes->group becomes NULL.
 * @param watch Is released. May be NULL.
 */
void agreement_reach(struct nodes *nodes, struct hang_monitor *watch, struct outcome *outcome);
