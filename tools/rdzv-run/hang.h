/* SPDX-License-Identifier: MIT */
/*
 * --hang-timeout. A thread of node 0 watches the ranks of all nodes, until the last has ended. When
 * they hang it prints the diagnosis, and aborts the launchers' group. Every function accepts NULL,
 * which stands for a launcher that does not watch.
 */
#pragma once

#include "tools/rdzv-run/nodes.h"
#include "tools/rdzv-run/outcome.h"

struct hang_monitor;

/**
 * Until hang_monitor_finish(), the arguments are borrowed and nodes->group must stay the same.
 * @param out Receives NULL on failure, and if this node need not watch.
 */
enum rdzv_status hang_monitor_start(struct nodes *nodes, const struct attempt_job *job,
                                    struct hang_monitor **out);

/** Becomes readable, and stays so, once the ranks must be stopped. -1 for NULL. */
int hang_monitor_fd(const struct hang_monitor *watch);

/** The attempt ends for another reason, so a wait from now on is no hang. It never blocks. */
void hang_monitor_cancel(struct hang_monitor *watch);

/** Release the watch. If it has found a hang, that becomes the failure in @p outcome, if given. */
void hang_monitor_finish(struct hang_monitor *watch, struct outcome *outcome);
