/* SPDX-License-Identifier: MIT */
/* The SplitMix64 generator: the same sequence on every machine. */
#include "tests/lib/random.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

uint64_t random_seed(void)
{
    const char *text = getenv("RDZV_TEST_SEED");
    uint64_t seed = text ? strtoull(text, NULL, 0) : 1;

    fprintf(stderr, "RDZV_TEST_SEED=%" PRIu64 "\n", seed);
    return seed;
}

uint64_t random_next(uint64_t *state)
{
    uint64_t mixed = *state += 0x9e3779b97f4a7c15;

    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
}

uint64_t random_below(uint64_t *state, uint64_t bound)
{
    return random_next(state) % bound;
}

void random_fill(uint64_t *state, void *bytes, size_t size)
{
    for (size_t done = 0; done < size; done += sizeof(uint64_t)) {
        uint64_t word = random_next(state);
        size_t left = size - done;

        memcpy((char *)bytes + done, &word, left < sizeof(word) ? left : sizeof(word));
    }
}
