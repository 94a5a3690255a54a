/* SPDX-License-Identifier: MIT */
/* SipHash-1-3. OpenSSL's needs a context object, which costs more than a whole request. */
#include "daemon/base/siphash.h"

#include "common/wire.h"

static inline uint64_t rotate(uint64_t word, int bits)
{
    return word << bits | word >> (64 - bits);
}

static inline void sip_round(uint64_t v[4])
{
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate(v[1], 13) ^ v[0];
    v[3] = rotate(v[3], 16) ^ v[2];
    v[0] = rotate(v[0], 32) + v[3];
    v[2] += v[1];
    v[1] = rotate(v[1], 17) ^ v[2];
    v[3] = rotate(v[3], 21) ^ v[0];
    v[2] = rotate(v[2], 32);
}

static inline void absorb(uint64_t v[4], uint64_t word)
{
    v[3] ^= word;
    sip_round(v);
    v[0] ^= word;
}

uint64_t siphash(const struct siphash_key *key, struct rdzv_bytes bytes)
{
    const uint8_t *data = bytes.data;
    uint64_t v[4] = {key->words[0] ^ 0x736f6d6570736575, key->words[1] ^ 0x646f72616e646f6d,
                     key->words[0] ^ 0x6c7967656e657261, key->words[1] ^ 0x7465646279746573};
    uint64_t last = (uint64_t)bytes.size << 56;
    size_t whole = bytes.size - bytes.size % 8;

    for (size_t i = 0; i < whole; i += 8)
        absorb(v, rdzv_load_u64(data + i));
    for (size_t i = whole; i < bytes.size; i++)
        last |= (uint64_t)data[i] << (8 * (i - whole));
    absorb(v, last);

    v[2] ^= 0xff;
    sip_round(v);
    sip_round(v);
    sip_round(v);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}
