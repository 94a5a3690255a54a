/* SPDX-License-Identifier: MIT */
/* Finds ranks that are in different operations, or have different arguments, at one number. */
#pragma once

#include "diagnosis/waits.h"

/**
 * If the ranks in the call of @p wait disagree, make it a WAIT_MISMATCH and mark the minority. An
 * empty operation or empty arguments are unknown, and differ from none.
 * @return false if out of memory.
 */
bool mismatch_find(struct wait *wait);
