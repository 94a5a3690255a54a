/* SPDX-License-Identifier: MIT */
/*
 * --label: copies the ranks' output to ours in whole lines, each prefixed with its rank. A thread
 * does the copying, so a slow reader puts backpressure on the ranks but never delays a signal.
 */
#pragma once

#include <rdzv/rdzv.h>

struct labels;

/** Make two pipes for each of this node's ranks. Call labels_finish() whatever the result. */
enum rdzv_status labels_new(int first_rank, int ranks, int world_size, struct labels **out);

/** In a rank, before exec: send standard output and error into its pipes. */
bool labels_redirect(const struct labels *labels, int rank);

/** In the keeper, once the ranks have their copies: close every pipe. */
void labels_close_pipes(struct labels *labels);

/** In the launcher, once the keeper has its copies: start copying. */
enum rdzv_status labels_start(struct labels *labels);

/** Copy what is left, and release everything. Fails if output was lost. Accepts NULL. */
enum rdzv_status labels_finish(struct labels *labels);
