/* SPDX-License-Identifier: MIT */
/* Scalar arithmetic, with the 16-bit formats built from their definitions. Little-endian only. */
#include "tests/gpu/cases/numbers.h"

#include <math.h>

/** A 16-bit format. */
struct format {
    int fraction_bits, bias;
};

static struct format format_of(enum rdzv_type type)
{
    return type == RDZV_FLOAT16 ? (struct format){10, 15} : (struct format){7, 127};
}

static double decode(struct format format, uint16_t bits)
{
    int one = 1 << format.fraction_bits;
    int exponent = (bits & 0x7fff) / one, fraction = bits % one;
    double magnitude;

    if (exponent == 2 * format.bias + 1)
        magnitude = fraction != 0 ? NAN : INFINITY;
    else if (exponent == 0)
        magnitude = ldexp(fraction, 1 - format.bias - format.fraction_bits);
    else
        magnitude = ldexp(one + fraction, exponent - format.bias - format.fraction_bits);
    return bits & 0x8000 ? -magnitude : magnitude;
}

static uint16_t encode(struct format format, double value)
{
    int one = 1 << format.fraction_bits, infinity = (2 * format.bias + 1) * one;
    int sign = signbit(value) ? 0x8000 : 0;

    if (isnan(value))
        return (uint16_t)(infinity + one / 2);
    if (isinf(value) || value == 0)
        return (uint16_t)(sign + (value == 0 ? 0 : infinity));

    /* Count in ulps. A carry out of the fraction lands in the exponent, as it should. */
    int exponent = (int)fmax(ilogb(value), 1 - format.bias);
    int units = (int)nearbyint(ldexp(fabs(value), format.fraction_bits - exponent));
    return (uint16_t)(sign + (int)fmin((exponent + format.bias - 1) * one + units, infinity));
}

bool is_float(enum rdzv_type type)
{
    return type == RDZV_FLOAT16 || type == RDZV_BFLOAT16 || type == RDZV_FLOAT32 ||
           type == RDZV_FLOAT64;
}

size_t type_width(enum rdzv_type type)
{
    if (type == RDZV_INT8 || type == RDZV_UINT8)
        return 1;
    if (type == RDZV_FLOAT16 || type == RDZV_BFLOAT16)
        return 2;
    return type == RDZV_INT32 || type == RDZV_UINT32 || type == RDZV_FLOAT32 ? 4 : 8;
}

double float_load(enum rdzv_type type, const void *element)
{
    union {
        uint16_t half;
        float single;
        double wide;
    } value = {.wide = 0};

    memcpy(&value, element, type_width(type));
    if (type == RDZV_FLOAT64)
        return value.wide;
    return type == RDZV_FLOAT32 ? value.single : decode(format_of(type), value.half);
}

void float_store(enum rdzv_type type, void *element, double value)
{
    if (isnan(value))
        value = NAN;
    if (type == RDZV_FLOAT64)
        memcpy(element, &value, sizeof(value));
    else if (type == RDZV_FLOAT32)
        memcpy(element, &(float){(float)value}, sizeof(float));
    else
        memcpy(element, &(uint16_t){encode(format_of(type), value)}, sizeof(uint16_t));
}

static double combine_floats(enum rdzv_reduction reduction, double total, double next)
{
    if (reduction == RDZV_MAX)
        return isnan(total) || next > total ? next : total;
    if (reduction == RDZV_MIN)
        return isnan(total) || next < total ? next : total;
    return reduction == RDZV_PROD ? total * next : total + next;
}

/* A double has over twice a float's digits, so rounding through it gives what a float would. */
static void reduce_float(enum rdzv_type type, enum rdzv_reduction reduction, char *out,
                         const void *const *inputs, int input_count, size_t at)
{
    double total = float_load(type, (const char *)inputs[0] + at);

    for (int i = 1; i < input_count; i++) {
        total = combine_floats(reduction, total, float_load(type, (const char *)inputs[i] + at));
        if (type != RDZV_FLOAT64)
            total = (float)total;
    }
    if (reduction == RDZV_AVG)
        total = type == RDZV_FLOAT64 ? total / input_count : (float)(total / input_count);
    float_store(type, out + at, total);
}

/** The value of the low bytes of @p bits, as @p type reads them. */
static __int128 integer_value(enum rdzv_type type, uint64_t bits)
{
    __int128 range = (__int128)1 << 8 * type_width(type), value = bits % range;
    bool is_signed = type == RDZV_INT8 || type == RDZV_INT32 || type == RDZV_INT64;

    return is_signed && value >= range / 2 ? value - range : value;
}

static void reduce_integer(enum rdzv_type type, enum rdzv_reduction reduction, char *out,
                           const void *const *inputs, int input_count, size_t at)
{
    uint64_t total = 0;

    for (int i = 0; i < input_count; i++) {
        uint64_t next = 0;

        memcpy(&next, (const char *)inputs[i] + at, type_width(type));
        if (i == 0 || reduction == RDZV_SUM || reduction == RDZV_AVG)
            total += next;
        else if (reduction == RDZV_PROD)
            total *= next;
        else if ((integer_value(type, next) > integer_value(type, total)) ==
                 (reduction == RDZV_MAX))
            total = next;
    }
    if (reduction == RDZV_AVG)
        total = (uint64_t)(integer_value(type, total) / input_count);
    memcpy(out + at, &total, type_width(type));
}

void reference_reduce(enum rdzv_type type, enum rdzv_reduction reduction, void *out,
                      const void *const *inputs, int input_count, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (is_float(type))
            reduce_float(type, reduction, out, inputs, input_count, i * type_width(type));
        else
            reduce_integer(type, reduction, out, inputs, input_count, i * type_width(type));
    }
}
