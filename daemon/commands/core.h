/* SPDX-License-Identifier: MIT */
/* Makes and frees the core. */
#pragma once

#include "daemon/core/state.h"

/**
 * Make a core that holds the job "default". Returns NULL if out of memory.
 * @param settings Borrowed for the core's life, like @p logger and @p host. The settings may change
 *     between calls.
 * @param secret Random. It keys the hash tables, and instance IDs derive from it.
 */
struct core *core_new(const struct core_settings *settings, struct logger *logger,
                      struct core_host *host, const struct siphash_key *secret, uint64_t now_ms);

/** Links must be detached first. Accepts NULL. */
void core_free(struct core *core);
