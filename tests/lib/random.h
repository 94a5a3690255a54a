/* SPDX-License-Identifier: MIT */
/* Repeatable pseudo-random numbers for property tests. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/** RDZV_TEST_SEED, or 1. Prints the seed, so that a failure can be replayed. */
uint64_t random_seed(void);

uint64_t random_next(uint64_t *state);

/** A number in [0, bound). */
uint64_t random_below(uint64_t *state, uint64_t bound);

void random_fill(uint64_t *state, void *bytes, size_t size);
