/* SPDX-License-Identifier: MIT */
/* Copies for the cases in which memcpy() is slow. */
#include "collectives/core/copy.h"

#include <stdint.h>
#include <string.h>

#include "common/util.h"

#ifdef __x86_64__
#include <immintrin.h>

enum {
    PAGE = 4096,
    CACHE_LINE = 64,
    STRIDE = 4 * sizeof(__m256i),
    SLOW_DISTANCE_MAX = 63,
    SLOW_SIZE_MIN = 2048,
};

/*
 * On some AMD processors the string instruction behind memcpy() runs many times slower when the
 * destination lies just past the source, modulo a page. That is exactly a window copied to a large
 * block from malloc(), so that case gets a plain vector loop.
 */
__attribute__((target("avx2"))) static void copy_by_vectors(char *to, const char *from, size_t size)
{
    size_t done = -(uintptr_t)to % sizeof(__m256i);

    memcpy(to, from, done);
    for (; size - done >= STRIDE; done += STRIDE) {
        const __m256i_u *in = (const void *)(from + done);
        __m256i *out = (void *)(to + done);
        __m256i a = in[0], b = in[1], c = in[2], d = in[3];

        out[0] = a;
        out[1] = b;
        out[2] = c;
        out[3] = d;
    }
    memcpy(to + done, from + done, size - done);
}
#endif

void rdzv_copy(void *to, const void *from, size_t size)
{
#ifdef __x86_64__
    size_t distance = ((uintptr_t)to - (uintptr_t)from) % PAGE;

    if (size >= SLOW_SIZE_MIN && distance > 0 && distance <= SLOW_DISTANCE_MAX &&
        __builtin_cpu_supports("avx2")) {
        copy_by_vectors(to, from, size);
        return;
    }
#endif
    memcpy(to, from, size);
}

void rdzv_copy_uncached(void *to, const void *from, size_t size)
{
    size_t done = 0;

#ifdef __x86_64__
    done = MIN(-(uintptr_t)to % CACHE_LINE, size);
    memcpy(to, from, done);
    for (; size - done >= CACHE_LINE; done += CACHE_LINE) {
        const __m128i_u *in = (const void *)((const char *)from + done);
        __m128i *out = (void *)((char *)to + done);
        __m128i a = in[0], b = in[1], c = in[2], d = in[3];

        _mm_stream_si128(out, a);
        _mm_stream_si128(out + 1, b);
        _mm_stream_si128(out + 2, c);
        _mm_stream_si128(out + 3, d);
    }

    /* Without the fence, a later store that announces the data could overtake these stores. */
    _mm_sfence();
#endif
    memcpy((char *)to + done, (const char *)from + done, size - done);
}
