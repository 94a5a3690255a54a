/* SPDX-License-Identifier: MIT */
/*
 * Generates and checks the test data. An element is a hash of its rank, its index and the size, so
 * every rank can compute what it should have received.
 *
 * A reduction must be exact in any type and order, with any number of ranks. So for each element up
 * to three consecutive ranks, chosen by the hash, contribute a number from 2 to 5. The other ranks
 * contribute a neutral value.
 */
#include "tools/rdzv-perf/pattern.h"

#include <math.h>

#include "common/util.h"

enum {
    CONTRIBUTORS_MAX = 3,
    HALF_FROM_FLOAT = (127 - 15) << 10, /* The difference in exponent bias, in a float16's bits. */
};

union element {
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
    float f32;
    double f64;
};

static uint64_t random_bits(const struct plan *plan, int rank, size_t index)
{
    uint64_t bits = (index + 1) * 0x9e3779b97f4a7c15 + ((uint64_t)rank << 40) + plan->size;

    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
    return bits ^ bits >> 32;
}

/* With sizes known to the compiler, these are single moves. */
static void copy_element(void *to, const void *from, size_t size)
{
    if (size == 1)
        memcpy(to, from, 1);
    else if (size == 2)
        memcpy(to, from, 2);
    else if (size == 4)
        memcpy(to, from, 4);
    else
        memcpy(to, from, 8);
}

static union element encode(enum rdzv_type type, unsigned number)
{
    union element single = {.f32 = (float)number};

    switch (type) {
    case RDZV_INT8:
    case RDZV_UINT8:
        return (union element){.u8 = number};
    case RDZV_INT32:
    case RDZV_UINT32:
        return (union element){.u32 = number};
    case RDZV_FLOAT16:
        return (union element){.u16 = number ? (single.u32 >> 13) - HALF_FROM_FLOAT : 0};
    case RDZV_BFLOAT16:
        return (union element){.u16 = single.u32 >> 16};
    case RDZV_FLOAT32:
        return single;
    case RDZV_FLOAT64:
        return (union element){.f64 = number};
    default:
        return (union element){.u64 = number};
    }
}

/** Exact for the positive numbers that a result should be. Other bits decode far from those. */
static double decode(enum rdzv_type type, union element element)
{
    switch (type) {
    case RDZV_INT8:
    case RDZV_UINT8:
        return element.u8;
    case RDZV_INT32:
    case RDZV_UINT32:
        return element.u32;
    case RDZV_FLOAT16:
        return (union element){.u32 = (uint32_t)(element.u16 + HALF_FROM_FLOAT) << 13}.f32;
    case RDZV_BFLOAT16:
        return (union element){.u32 = (uint32_t)element.u16 << 16}.f32;
    case RDZV_FLOAT32:
        return element.f32;
    case RDZV_FLOAT64:
        return element.f64;
    default:
        return (double)element.u64;
    }
}

/** The type's machine epsilon; 0 for an integer type. */
static double epsilon(enum rdzv_type type)
{
    static const double gaps[] = {
        [RDZV_FLOAT16] = 0x1p-10,
        [RDZV_BFLOAT16] = 0x1p-7,
        [RDZV_FLOAT32] = 0x1p-23,
        [RDZV_FLOAT64] = 0x1p-52,
    };

    return gaps[type];
}

static unsigned contribution(uint64_t bits, unsigned contributor)
{
    return 2 + (bits >> 2 * contributor & 3);
}

static unsigned operand(const struct plan *plan, size_t index)
{
    static const unsigned neutral[] = {
        [RDZV_SUM] = 0, [RDZV_PROD] = 1, [RDZV_MAX] = 1, [RDZV_MIN] = 6, [RDZV_AVG] = 0,
    };
    uint64_t bits = random_bits(plan, 0, index);
    unsigned contributor = ((uint32_t)(bits >> 33) + plan->rank) % plan->ranks;

    return contributor < CONTRIBUTORS_MAX ? contribution(bits, contributor)
                                          : neutral[plan->options->reduction];
}

/** The reduction of all ranks' operands. For an average, this is the sum before the division. */
static unsigned expected_reduction(const struct plan *plan, size_t index)
{
    enum rdzv_reduction reduction = plan->options->reduction;
    uint64_t bits = random_bits(plan, 0, index);
    unsigned result = contribution(bits, 0);

    for (int contributor = 1; contributor < MIN(plan->ranks, CONTRIBUTORS_MAX); contributor++) {
        unsigned number = contribution(bits, contributor);

        if (reduction == RDZV_PROD)
            result *= number;
        else if (reduction == RDZV_MAX)
            result = MAX(result, number);
        else if (reduction == RDZV_MIN)
            result = MIN(result, number);
        else
            result += number;
    }
    return result;
}

static bool is_right_reduction(const struct plan *plan, size_t index, union element element)
{
    double found = decode(plan->options->type, element);
    unsigned total = expected_reduction(plan, index);

    if (plan->options->reduction != RDZV_AVG)
        return found == total;

    /* Scaling before or after the sum rounds differently, and both are right. */
    double tolerance = 3 * epsilon(plan->options->type);
    double average = (double)total / plan->ranks;
    return tolerance > 0 ? fabs(found - average) <= tolerance * average : found == floor(average);
}

void pattern_fill(const struct plan *plan, char *send)
{
    const struct options *options = plan->options;
    size_t size = rdzv_type_size(options->type);
    size_t count = plan_send_count(plan);

    for (size_t i = 0; i < count; i++) {
        union element element = options->operation->reduces
                                    ? encode(options->type, operand(plan, i))
                                    : (union element){.u64 = random_bits(plan, plan->rank, i)};

        copy_element(send + i * size, &element, size);
    }
}

void pattern_poison(const struct plan *plan, char *recv)
{
    size_t size = rdzv_type_size(plan->options->type);

    if (plan->options->operation->reduces) {
        memset(recv, 0xff, plan_recv_count(plan) * size);
        return;
    }
    for (int sender = 0; sender < plan->ranks; sender++) {
        struct part part = plan_part(plan, sender);

        for (size_t i = 0; i < part.count; i++) {
            uint64_t opposite = ~random_bits(plan, sender, part.from + i);

            copy_element(recv + (part.to + i) * size, &opposite, size);
        }
    }
}

uint64_t pattern_count_wrong(const struct plan *plan, const char *recv)
{
    size_t size = rdzv_type_size(plan->options->type);
    bool reduces = plan->options->operation->reduces;
    uint64_t wrong = 0;

    /* In a reduction every sender's part is the same one. */
    for (int sender = 0; sender < (reduces ? 1 : plan->ranks); sender++) {
        struct part part = plan_part(plan, sender);

        for (size_t i = 0; i < part.count; i++) {
            /* An element is the first bytes of these 8, so only those bytes can differ. */
            uint64_t sent = random_bits(plan, sender, part.from + i);
            union element found = {.u64 = sent};

            copy_element(&found, recv + (part.to + i) * size, size);
            wrong += reduces ? !is_right_reduction(plan, part.from + i, found) : found.u64 != sent;
        }
    }
    return wrong;
}
