/* SPDX-License-Identifier: MIT */
/* One attempt after another, until the job has succeeded or may not go on. */
#pragma once

#include "tools/rdzv-run/binding.h"
#include "tools/rdzv-run/nodes.h"
#include "tools/rdzv-run/outcome.h"

/** @param binding May be NULL. */
struct outcome launch_run(struct nodes *nodes, const struct binding_plan *binding);
