/* SPDX-License-Identifier: MIT */
/* One run of this node's ranks, from their start until no process of theirs is left. */
#pragma once

#include "tools/rdzv-run/binding.h"
#include "tools/rdzv-run/hang.h"
#include "tools/rdzv-run/nodes.h"
#include "tools/rdzv-run/outcome.h"
#include "tools/rdzv-run/registration.h"

/**
 * Run the ranks. It returns once their output has ended.
 * @param registration Is set if they started. Release it with registration_free().
 * @param watch        Goes on for the other nodes' ranks. Hand it to agreement_reach().
 */
struct outcome attempt_run(struct nodes *nodes, const struct attempt_job *job,
                           const struct binding_plan *binding, struct registration **registration,
                           struct hang_monitor **watch);
