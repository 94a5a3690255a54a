/* SPDX-License-Identifier: MIT */
/* The hand-over: a snapshot and a list of descriptors, for the program that an upgrade runs. */
#pragma once

#include "daemon/journal/journal.h"

/**
 * Write a hand-over to @p fd. The daemon's state does not change.
 * @param journal     As journal_settle() leaves it, or NULL if there is none.
 * @param descriptors Gains an int for each descriptor that must survive the exec.
 */
enum rdzv_status handover_save(int fd, struct loop *loop, const struct journal *journal,
                               struct rdzv_buffer *descriptors);

/**
 * Load a hand-over into a fresh loop that has no listeners. Until the loop runs, no inherited
 * descriptor is read or written, which makes a dry run harmless.
 * @param settings The loop's settings, whose limits are lifted during the load. Its standby
 *                 gets the old daemon's value.
 * @param journal  Receives the journal, if the old daemon had one.
 */
enum rdzv_status handover_load(int fd, struct loop *loop, struct settings *settings,
                               struct journal **journal);
