/* SPDX-License-Identifier: MIT */
/* The reduction kernels for any processor, with float16 converted by integer arithmetic. */
#define VECTOR_SIZE 16
#define TARGET
#define KERNELS const struct rdzv_kernels rdzv_portable_kernels
#include "collectives/host/kernels.h"

enum {
    HALF_SIGN = 0x8000,
    HALF_INFINITY = 0x7c00,
    HALF_NAN = 0x7e00,
    HALF_NORMAL_MIN = 0x0400,
    EXTRA_BITS = 23 - 10,           /* float32's fraction bits, less float16's. */
    BIAS_CHANGE = (127 - 15) << 23, /* The exponent biases' difference, as float32 bits. */
    BITS_OF_ONE_HALF = 0x3f000000,
};

INLINE float32_vector from_float16(half_vector halves)
{
    int32_vector bits = __builtin_convertvector(halves, int32_vector);
    int32_vector magnitude = bits & (HALF_SIGN - 1);
    int32_vector normal = (magnitude << EXTRA_BITS) + BIAS_CHANGE;
    float32_vector subnormal = __builtin_convertvector(magnitude, float32_vector) * 0x1p-24F;

    normal += (magnitude >= HALF_INFINITY) & BIAS_CHANGE; /* Infinity, NaN: exponent all ones. */
    normal = SELECT(magnitude < HALF_NORMAL_MIN, subnormal, normal);
    return (float32_vector)((uint32_vector)normal | (uint32_vector)(bits & HALF_SIGN) << 16);
}

/* Rounds to nearest, ties to even. */
INLINE half_vector to_float16(float32_vector values)
{
    uint32_vector sign = (uint32_vector)values >> 16 & HALF_SIGN;
    uint32_vector bits = (uint32_vector)values & INT32_MAX;
    float32_vector magnitude = (float32_vector)bits;
    uint32_vector none = {0};

    uint32_vector just_under_half = none + ((1 << (EXTRA_BITS - 1)) - 1);
    uint32_vector half =
        (bits - BIAS_CHANGE + just_under_half + (bits >> EXTRA_BITS & 1)) >> EXTRA_BITS;

    /* One ulp of 0.5F equals one ulp of a subnormal float16, so this addition does the rounding. */
    uint32_vector subnormal = (uint32_vector)(magnitude + 0.5F) - BITS_OF_ONE_HALF;

    half = SELECT(magnitude < 0x1p-14F, subnormal, half);
    half = SELECT(magnitude >= 0x1p16F, none + HALF_INFINITY, half);
    half = SELECT(IS_NAN(magnitude), none + HALF_NAN, half);
    return __builtin_convertvector(half | sign, half_vector);
}
