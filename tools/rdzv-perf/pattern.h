/* SPDX-License-Identifier: MIT */
/* The data that ranks send, and the check of what they receive. All buffers here are the host's. */
#pragma once

#include "tools/rdzv-perf/operations.h"

/** Write this rank's plan_send_count() elements. */
void pattern_fill(const struct plan *plan, char *send);

/** Poison the receive buffer with wrong elements, so that one left unwritten is noticed. */
void pattern_poison(const struct plan *plan, char *recv);

/** How many of the plan_recv_count() elements are wrong. */
uint64_t pattern_count_wrong(const struct plan *plan, const char *recv);
