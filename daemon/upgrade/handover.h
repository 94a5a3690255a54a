/* SPDX-License-Identifier: MIT */
/* What a daemon passes to the program that replaces it: its state, and which descriptor is what. */
#pragma once

#include "daemon/journal/journal.h"

/**
 * Write a hand-over to @p fd. It changes nothing.
 * @param journal     Settled; NULL if there is none.
 * @param descriptors Gains an int for each descriptor that must survive the exec.
 */
enum rdzv_status handover_save(int fd, struct loop *loop, const struct journal *journal,
                               struct rdzv_buffer *descriptors);

/**
 * Load a hand-over into a fresh loop that has no listeners. Until the loop runs, nothing is
 * read from or written to any descriptor, which is what makes a dry run harmless.
 * @param settings The loop's.
 * @param journal  Receives the journal, if the old daemon had one.
 */
enum rdzv_status handover_load(int fd, struct loop *loop, struct settings *settings,
                               struct journal **journal);
