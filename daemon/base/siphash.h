/* SPDX-License-Identifier: MIT */
/* SipHash-1-3, against hash flooding: with a secret key, clients cannot choose colliding names. */
#pragma once

#include <rdzv/rdzv.h>

struct siphash_key {
    uint64_t words[2];
};

uint64_t siphash(const struct siphash_key *key, struct rdzv_bytes bytes);
