/* SPDX-License-Identifier: MIT */
/* The reduction kernels for AVX2 and F16C, and the choice between the sets. */
#include "collectives/host/reduce.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>

#define VECTOR_SIZE 32
#define TARGET __attribute__((target("avx2,f16c")))
#define KERNELS static const struct rdzv_kernels avx2_kernels
#include "collectives/host/kernels.h"

INLINE float32_vector from_float16(half_vector halves)
{
    return _mm256_cvtph_ps((__m128i)halves);
}

INLINE half_vector to_float16(float32_vector values)
{
    return (half_vector)_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
}
#endif

const struct rdzv_kernels *rdzv_best_kernels(void)
{
#ifdef __x86_64__
    unsigned eax, ebx, ecx, edx;

    /* Ask cpuid for F16C, which __builtin_cpu_supports() knows only in newer compilers. */
    if (__builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C)
        return &avx2_kernels;
#endif
    return &rdzv_portable_kernels;
}
