/* SPDX-License-Identifier: MIT */
/*
 * A template for a set of SIMD reduction kernels, on the compiler's vector types. The file that
 * includes it defines VECTOR_SIZE, TARGET (the functions' attributes), KERNELS (the declaration of
 * the table), and the two float16 conversions that are declared below.
 */
#pragma once

#include "collectives/host/reduce.h"

#define VECTOR_OF(type) type __attribute__((vector_size(VECTOR_SIZE)))
#define INLINE static inline __attribute__((always_inline)) TARGET

typedef VECTOR_OF(int8_t) int8_vector;
typedef VECTOR_OF(uint8_t) uint8_vector;
typedef VECTOR_OF(int32_t) int32_vector;
typedef VECTOR_OF(uint32_t) uint32_vector;
typedef VECTOR_OF(int64_t) int64_vector;
typedef VECTOR_OF(uint64_t) uint64_vector;
typedef VECTOR_OF(float) float32_vector;
typedef VECTOR_OF(double) float64_vector;

/* As many 16-bit floats as a float32_vector has lanes. */
typedef uint16_t half_vector __attribute__((vector_size(VECTOR_SIZE / 2)));

INLINE float32_vector from_float16(half_vector halves);
INLINE half_vector to_float16(float32_vector values);

INLINE float32_vector from_bfloat16(half_vector halves)
{
    return (float32_vector)(__builtin_convertvector(halves, uint32_vector) << 16);
}

/* Rounds to nearest, ties to even. Only the canonical NaN gets here, and it cannot carry. */
INLINE half_vector to_bfloat16(float32_vector values)
{
    uint32_vector bits = (uint32_vector)values;

    return __builtin_convertvector((bits + 0x7fff + (bits >> 16 & 1)) >> 16, half_vector);
}

#define AS_IS(vector) (vector)

/* A comparison gives all ones in each lane where it holds. */
#define SELECT(mask, yes, no) \
    ((__typeof__(no))(((mask) & (__typeof__(mask))(yes)) | (~(mask) & (__typeof__(mask))(no))))

/* Integer sums and products always use the unsigned type, so overflow wraps. */
#define SUM(a, b) ((a) + (b))
#define PROD(a, b) ((a) * (b))

#define INTEGER_MAX(a, b) SELECT((b) > (a), b, a)
#define INTEGER_MIN(a, b) SELECT((b) < (a), b, a)

/* A number beats a NaN, as in fmax() and in NCCL. Only a NaN fails the test a <= infinity. */
#define IS_NAN(a) (~((a) <= __builtin_inff()))
#define FLOAT_MAX(a, b) SELECT(((b) > (a)) | IS_NAN(a), b, a)
#define FLOAT_MIN(a, b) SELECT(((b) < (a)) | IS_NAN(a), b, a)

/* Finishers, applied to each total. ONE_NAN replaces any NaN with the canonical one. */
#define KEEP(total, count) (total)
#define ONE_NAN(total, count) \
    SELECT(IS_NAN(total), (__typeof__(total)){0} + __builtin_nanf(""), total)
#define FLOAT_MEAN(total, count) ONE_NAN((total) / (__typeof__((total)[0]))(count), count)

#define DEFINE_INTEGER_MEAN(type, bits)                                        \
    INLINE bits##_vector type##_mean(bits##_vector total, int count)           \
    {                                                                          \
        type##_vector lanes = (type##_vector)total;                            \
        for (size_t lane = 0; lane < sizeof(lanes) / sizeof(lanes[0]); lane++) \
            lanes[lane] = (type##_t)(lanes[lane] / count);                     \
        return (bits##_vector)lanes;                                           \
    }

/* The kernels are unrolled by this many vectors, to amortise the loop over the inputs. */
#define BLOCK 4
#define FOR_EACH_VECTOR(v, vectors) \
    _Pragma("GCC unroll 4") for (size_t v = 0; (v) < (vectors); (v)++)

/*
 * name_step() reduces `vectors` vectors at offset `at`. Each has `size` bytes, which is a whole
 * vector except in the tail. `stored` is the vector type in memory, and `working` in arithmetic.
 */
#define DEFINE_KERNEL(name, stored, working, widen, narrow, combine, finish)              \
    INLINE working name##_load(const void *input, size_t at, size_t size)                 \
    {                                                                                     \
        stored vector = {0};                                                              \
        memcpy(&vector, (const char *)input + at, size);                                  \
        return widen(vector);                                                             \
    }                                                                                     \
    INLINE void name##_step(char *out, const void *const *inputs, int count, size_t at,   \
                            size_t vectors, size_t size)                                  \
    {                                                                                     \
        working totals[BLOCK];                                                            \
        FOR_EACH_VECTOR (v, vectors)                                                      \
            totals[v] = name##_load(inputs[0], at + v * size, size);                      \
        for (int i = 1; i < count; i++) {                                                 \
            FOR_EACH_VECTOR (v, vectors) {                                                \
                working next = name##_load(inputs[i], at + v * size, size);               \
                totals[v] = combine(totals[v], next);                                     \
            }                                                                             \
        }                                                                                 \
        FOR_EACH_VECTOR (v, vectors) {                                                    \
            stored result = narrow(finish(totals[v], count));                             \
            memcpy(out + at + v * size, &result, size);                                   \
        }                                                                                 \
    }                                                                                     \
    static TARGET void name(void *out, const void *const *inputs, int count, size_t size) \
    {                                                                                     \
        size_t at = 0;                                                                    \
        for (; size - at >= BLOCK * sizeof(stored); at += BLOCK * sizeof(stored))         \
            name##_step(out, inputs, count, at, BLOCK, sizeof(stored));                   \
        for (; size - at >= sizeof(stored); at += sizeof(stored))                         \
            name##_step(out, inputs, count, at, 1, sizeof(stored));                       \
        if (at < size)                                                                    \
            name##_step(out, inputs, count, at, 1, size - at);                            \
    }

#define DEFINE_INTEGER_KERNEL(name, type, combine, finish) \
    DEFINE_KERNEL(name, type##_vector, type##_vector, AS_IS, AS_IS, combine, finish)

/* The kernels that depend on signedness. `bits` is the unsigned type of the same width. */
#define DEFINE_ORDERED_KERNELS(type, bits)                     \
    DEFINE_INTEGER_MEAN(type, bits)                            \
    DEFINE_INTEGER_KERNEL(type##_max, type, INTEGER_MAX, KEEP) \
    DEFINE_INTEGER_KERNEL(type##_min, type, INTEGER_MIN, KEEP) \
    DEFINE_INTEGER_KERNEL(type##_avg, bits, SUM, type##_mean)

#define DEFINE_INTEGER_KERNELS(type, bits)               \
    DEFINE_INTEGER_KERNEL(bits##_sum, bits, SUM, KEEP)   \
    DEFINE_INTEGER_KERNEL(bits##_prod, bits, PROD, KEEP) \
    DEFINE_ORDERED_KERNELS(type, bits)                   \
    DEFINE_ORDERED_KERNELS(bits, bits)

#define DEFINE_FLOAT_KERNELS(type, stored, working, widen, narrow)                \
    DEFINE_KERNEL(type##_sum, stored, working, widen, narrow, SUM, ONE_NAN)       \
    DEFINE_KERNEL(type##_prod, stored, working, widen, narrow, PROD, ONE_NAN)     \
    DEFINE_KERNEL(type##_max, stored, working, widen, narrow, FLOAT_MAX, ONE_NAN) \
    DEFINE_KERNEL(type##_min, stored, working, widen, narrow, FLOAT_MIN, ONE_NAN) \
    DEFINE_KERNEL(type##_avg, stored, working, widen, narrow, SUM, FLOAT_MEAN)

/* clang-format off */
DEFINE_INTEGER_KERNELS(int8, uint8)
DEFINE_INTEGER_KERNELS(int32, uint32)
DEFINE_INTEGER_KERNELS(int64, uint64)
DEFINE_FLOAT_KERNELS(float16, half_vector, float32_vector, from_float16, to_float16)
DEFINE_FLOAT_KERNELS(bfloat16, half_vector, float32_vector, from_bfloat16, to_bfloat16)
DEFINE_FLOAT_KERNELS(float32, float32_vector, float32_vector, AS_IS, AS_IS)
DEFINE_FLOAT_KERNELS(float64, float64_vector, float64_vector, AS_IS, AS_IS)

#define ROW(type, bits) {bits##_sum, bits##_prod, type##_max, type##_min, type##_avg}

KERNELS = {{
    [RDZV_INT8] = ROW(int8, uint8),
    [RDZV_UINT8] = ROW(uint8, uint8),
    [RDZV_INT32] = ROW(int32, uint32),
    [RDZV_UINT32] = ROW(uint32, uint32),
    [RDZV_INT64] = ROW(int64, uint64),
    [RDZV_UINT64] = ROW(uint64, uint64),
    [RDZV_FLOAT16] = ROW(float16, float16),
    [RDZV_FLOAT32] = ROW(float32, float32),
    [RDZV_FLOAT64] = ROW(float64, float64),
    [RDZV_BFLOAT16] = ROW(bfloat16, bfloat16),
}};
/* clang-format on */
