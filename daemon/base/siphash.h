/* SPDX-License-Identifier: MIT */
/* SipHash-1-3: with a secret key, clients cannot choose names that collide. */
#pragma once

#include <rdzv/rdzv.h>

struct siphash_key {
    uint64_t words[2];
};

uint64_t siphash(const struct siphash_key *key, struct rdzv_bytes bytes);
