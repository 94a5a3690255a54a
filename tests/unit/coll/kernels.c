/* SPDX-License-Identifier: MIT */
/* Tests both sets of reduction kernels against a scalar reference, bit for bit, and the copies. */
#include <stdlib.h>

#include "collectives/core/copy.h"
#include "collectives/host/reduce.h"
#include "common/util.h"
#include "tests/gpu/cases/numbers.h"
#include "tests/lib/random.h"
#include "tests/unit/coll/cases.h"

enum {
    INPUTS_MAX = 300, /* More than an int8 can count. */
    HALVES = 1 << 16,
};

static rdzv_kernel *kernel_of(int set, enum rdzv_type type, enum rdzv_reduction reduction)
{
    return (set ? rdzv_best_kernels() : &rdzv_portable_kernels)->of[type][reduction];
}

static void compare(enum rdzv_type type, enum rdzv_reduction reduction, const void *const *inputs,
                    int input_count, size_t count)
{
    size_t size = count * type_width(type);
    char *expected = malloc(size), *actual = malloc(size);

    reference_reduce(type, reduction, expected, inputs, input_count, count);
    for (int set = 0; set < 2; set++) {
        kernel_of(set, type, reduction)(actual, inputs, input_count, size);
        if (memcmp(actual, expected, size) != 0)
            ck_abort_msg("set %d, type %d, reduction %d: wrong for %d inputs of %zu elements", set,
                         type, reduction, input_count, count);
    }
    free(expected);
    free(actual);
}

START_TEST(every_kernel_matches_the_reference_at_every_length)
{
    static const int input_counts[] = {1, 2, 3, 8, INPUTS_MAX};
    uint64_t random = random_seed(), pool[1200];
    const void *inputs[INPUTS_MAX];

    for (int i = 0; i < TYPE_COUNT * REDUCTION_COUNT; i++) {
        enum rdzv_type type = i % TYPE_COUNT;

        random_fill(&random, pool, sizeof(pool));
        for (size_t count = 1; count <= 300; count++) {
            int input_count = input_counts[count % ARRAY_SIZE(input_counts)];

            for (int k = 0; k < input_count; k++)
                inputs[k] = (char *)pool + random_below(&random, 900) * type_width(type);
            compare(type, i / TYPE_COUNT, inputs, input_count, count);
        }
    }
}
END_TEST

START_TEST(every_half_precision_value_is_read_and_rounded_right)
{
    static uint16_t all[HALVES], near[HALVES], any[HALVES];
    enum rdzv_type type = _i ? RDZV_BFLOAT16 : RDZV_FLOAT16;
    uint64_t random = random_seed();

    /* Nearby values produce ties and cancellations, which random pairs rarely do. */
    for (size_t i = 0; i < HALVES; i++) {
        all[i] = (uint16_t)i;
        near[i] = (uint16_t)((i + random_below(&random, 4)) ^ random_below(&random, 2) << 15);
        any[i] = (uint16_t)random_next(&random);
    }
    compare(type, RDZV_SUM, (const void *[]){all}, 1, HALVES);
    compare(type, RDZV_AVG, (const void *[]){all, near}, 2, HALVES);
    for (enum rdzv_reduction reduction = RDZV_SUM; reduction <= RDZV_MIN; reduction++)
        compare(type, reduction, (const void *[]){all, any}, 2, HALVES);
}
END_TEST

/* These results are derived from the formats' definitions, so they check the reference too. */
static const struct {
    enum rdzv_type type;
    enum rdzv_reduction reduction;
    uint64_t inputs[3], result;
} known[] = {
    {RDZV_FLOAT16, RDZV_SUM, {0x6800, 0x3c00, 0}, 0x6800},       /* 2048 + 1 ties down to even. */
    {RDZV_FLOAT16, RDZV_SUM, {0x6801, 0x3c00, 0}, 0x6802},       /* 2050 + 1 ties up. */
    {RDZV_FLOAT16, RDZV_SUM, {0x6800, 0x3c00, 0x3c00}, 0x6801},  /* There is only one rounding. */
    {RDZV_FLOAT16, RDZV_SUM, {0x7bff, 0x4c00, 0}, 0x7c00},       /* 65504 + 16 overflows. */
    {RDZV_FLOAT16, RDZV_AVG, {0x7bff, 0x7bff, 0x7bff}, 0x7bff},  /* But not on the way to a mean. */
    {RDZV_FLOAT16, RDZV_PROD, {0x0003, 0x3800, 0x3c00}, 0x0002}, /* Half of 3 subnormal steps. */
    {RDZV_FLOAT16, RDZV_SUM, {0x7c00, 0xfc00, 0}, 0x7e00},       /* Infinities cancel to NaN. */
    {RDZV_BFLOAT16, RDZV_SUM, {0x4380, 0x3f80, 0}, 0x4380},      /* 256 + 1. */
    {RDZV_BFLOAT16, RDZV_SUM, {0x4381, 0x3f80, 0}, 0x4382},
    {RDZV_BFLOAT16, RDZV_SUM, {0xffff, 0x3f80, 0}, 0x7fc0}, /* A NaN does not round to a number. */
    {RDZV_FLOAT32, RDZV_MAX, {0x7fc00000, 0xbf800000, 0xffc00001}, 0xbf800000},
    {RDZV_FLOAT32, RDZV_MIN, {0x7fc00001, 0xffc00000, 0x7f800001}, 0x7fc00000},
    {RDZV_FLOAT64, RDZV_PROD, {0x7ff0000000000000, 0, 0}, 0x7ff8000000000000},
    {RDZV_INT8, RDZV_AVG, {0xfd, 0xfe, 0}, 0xff}, /* -5 / 3 goes toward zero. */
    {RDZV_INT8, RDZV_AVG, {100, 100, 0}, 0xee},   /* The sum wraps to -56 first. */
    {RDZV_UINT8, RDZV_AVG, {100, 100, 0}, 66},
    {RDZV_INT32, RDZV_MIN, {0x80000000, 1, 0}, 0x80000000},
    {RDZV_UINT64, RDZV_MAX, {UINT64_MAX, 1, 0}, UINT64_MAX},
};

START_TEST(ties_overflow_nan_and_integer_averages_are_as_documented)
{
    for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
        const void *inputs[] = {&known[i].inputs[0], &known[i].inputs[1], &known[i].inputs[2]};
        uint64_t result = 0;

        reference_reduce(known[i].type, known[i].reduction, &result, inputs, 3, 1);
        ck_assert_msg(result == known[i].result, "example %zu", i);
        compare(known[i].type, known[i].reduction, inputs, 3, 1);
    }
}
END_TEST

START_TEST(a_copy_is_exact_at_every_distance)
{
    static char from[8192], to[8192], expected[8192];
    uint64_t random = random_seed();

    random_fill(&random, from, sizeof(from));
    for (size_t distance = 0; distance < 80; distance++) {
        size_t start = random_below(&random, 64), size = random_below(&random, 1000);

        size = distance % 4 == 0 ? size % 100 : 2000 + size;

        size_t at = ((uintptr_t)from + start + distance - (uintptr_t)to) % 4096;

        memcpy(expected + at, from + start, size);
        (_i == 0 ? rdzv_copy : rdzv_copy_uncached)(to + at, from + start, size);
        ck_assert_mem_eq(to, expected, sizeof(to));
    }
}
END_TEST

void add_kernel_cases(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "kernels");

    tcase_add_test(tcase, every_kernel_matches_the_reference_at_every_length);
    tcase_add_loop_test(tcase, every_half_precision_value_is_read_and_rounded_right, 0, 2);
    tcase_add_test(tcase, ties_overflow_nan_and_integer_averages_are_as_documented);
    tcase_add_loop_test(tcase, a_copy_is_exact_at_every_distance, 0, 2);
}
