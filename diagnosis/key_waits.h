/* SPDX-License-Identifier: MIT */
/* The waits of ranks that connect a process group, as in init_process_group(). */
#pragma once

#include "diagnosis/waits.h"

/**
 * Add at most one wait for each job to @p waits, which has all others already.
 * @param store_ms The longest that any client of PyTorch has waited for keys.
 * @return False if out of memory.
 */
bool key_waits_add(struct waits *waits, const struct rank_table *table, uint64_t store_ms);
