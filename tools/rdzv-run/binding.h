/* SPDX-License-Identifier: MIT */
/* Binds each rank to the processors that --bind chooses for it. */
#pragma once

#include "tools/rdzv-run/options.h"

struct binding_plan;

/**
 * Choose processors for options->ranks ranks. It calls gpus_find(), except for BIND_NONE.
 * @param out NULL for BIND_NONE. Release it with binding_free().
 */
enum rdzv_status binding_new(const struct options *options, struct binding_plan **out);

/** Bind the calling thread, unless @p plan is NULL. Safe after fork(). Sets errno on failure. */
bool binding_apply(const struct binding_plan *plan, int local_rank);

void binding_free(struct binding_plan *plan);
