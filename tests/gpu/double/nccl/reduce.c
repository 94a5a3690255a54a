/* SPDX-License-Identifier: MIT */
/* Reductions, one element at a time. They share no code with the product that they help test. */
#include "tests/gpu/double/nccl/comm.h"

#include <math.h>
#include <string.h>

static const struct format {
    size_t size;
    bool is_signed;
    int fraction_bits; /* 0 in an integer */
} formats[] = {
    [ncclInt8] = {1, true, 0},     [ncclUint8] = {1, false, 0},   [ncclInt32] = {4, true, 0},
    [ncclUint32] = {4, false, 0},  [ncclInt64] = {8, true, 0},    [ncclUint64] = {8, false, 0},
    [ncclFloat16] = {2, true, 10}, [ncclBfloat16] = {2, true, 7}, [ncclFloat32] = {4, true, 23},
    [ncclFloat64] = {8, true, 52},
};

/* An element is the low bytes of one of these: the double runs on little-endian machines only. */
union element {
    uint64_t bits;
    float as_float;
    double as_double;
};

enum {
    HALF_SIGN = 0x8000
};

size_t type_size(ncclDataType_t type)
{
    return type < ARRAY_SIZE(formats) ? formats[type].size : 0;
}

/** The exponent of the last place in a 16-bit format's subnormal numbers. */
static int least_exponent(const struct format *format)
{
    int bias = (1 << (14 - format->fraction_bits)) - 1;

    return 1 - bias - format->fraction_bits;
}

static unsigned half_infinity(const struct format *format)
{
    return HALF_SIGN - (1U << format->fraction_bits);
}

static double decode(const struct format *format, union element element)
{
    if (format->size > 2)
        return format->size == sizeof(float) ? element.as_float : element.as_double;

    unsigned magnitude = element.bits % HALF_SIGN;
    int steps = MAX((int)(magnitude >> format->fraction_bits) - 1, 0);
    double value = ldexp(magnitude - ((unsigned)steps << format->fraction_bits),
                         least_exponent(format) + steps);

    if (magnitude >= half_infinity(format))
        value = magnitude == half_infinity(format) ? INFINITY : NAN;
    return element.bits & HALF_SIGN ? -value : value;
}

/** Rounds to nearest, ties to even. */
static union element encode(const struct format *format, double value)
{
    union element element = {0};

    if (format->size == sizeof(double)) {
        element.as_double = value;
    } else if (format->size == sizeof(float)) {
        element.as_float = (float)value;
    } else if (isnan(value)) {
        element.bits = HALF_SIGN - 1;
    } else {
        int least = least_exponent(format);
        int exponent = (int)fmin(fmax(logb(value) - format->fraction_bits, least), -least);
        double magnitude = nearbyint(ldexp(fabs(value), -exponent)) +
                           ldexp(exponent - least, format->fraction_bits);

        element.bits = (unsigned)fmin(magnitude, half_infinity(format));
        element.bits |= signbit(value) ? HALF_SIGN : 0;
    }
    return element;
}

static union element combine_floats(const struct format *format, ncclRedOp_t reduction,
                                    union element a, union element b)
{
    double x = decode(format, a);
    double y = decode(format, b);

    /* On a GPU a number beats any NaN. The C library makes an exception of signalling ones. */
    x = isnan(x) ? NAN : x;
    y = isnan(y) ? NAN : y;

    switch (reduction) {
    case ncclProd:
        return encode(format, x * y);
    case ncclMin:
        return encode(format, fmin(x, y));
    case ncclMax:
        return encode(format, fmax(x, y));
    default:
        return encode(format, x + y);
    }
}

static uint64_t widen(const struct format *format, union element element)
{
    size_t shift = 64 - 8 * format->size;
    uint64_t at_top = element.bits << shift;

    return format->is_signed ? (uint64_t)((int64_t)at_top >> shift) : at_top >> shift;
}

static union element combine_integers(const struct format *format, ncclRedOp_t reduction,
                                      union element a, union element b)
{
    uint64_t x = widen(format, a);
    uint64_t y = widen(format, b);
    bool a_is_less = format->is_signed ? (int64_t)x < (int64_t)y : x < y;

    switch (reduction) {
    case ncclProd:
        return (union element){x * y};
    case ncclMin:
        return a_is_less ? a : b;
    case ncclMax:
        return a_is_less ? b : a;
    default:
        return (union element){x + y};
    }
}

static union element reduce_element(const char *first, int ranks, const struct label *label)
{
    const struct format *format = &formats[label->type];
    bool is_float = format->fraction_bits > 0;
    bool averages = label->reduction == ncclAvg;
    union element result = {0};

    for (int rank = 0; rank < ranks; rank++) {
        union element next = {0};

        memcpy(&next, first + rank * label->count * format->size, format->size);
        if (averages && is_float)
            next = combine_floats(format, ncclProd, next, encode(format, 1.0 / ranks));
        if (rank == 0)
            result = next;
        else if (is_float)
            result = combine_floats(format, label->reduction, result, next);
        else
            result = combine_integers(format, label->reduction, result, next);
    }
    if (averages && !is_float) {
        uint64_t sum = widen(format, result);

        result.bits = format->is_signed ? (uint64_t)((int64_t)sum / ranks) : sum / ranks;
    }
    return result;
}

void reduce(void *output, const char *inputs, int ranks, const struct label *label)
{
    size_t size = type_size(label->type);

    for (size_t offset = 0; offset < label->count * size; offset += size) {
        union element result = reduce_element(inputs + offset, ranks, label);

        memcpy((char *)output + offset, &result, size);
    }
}
