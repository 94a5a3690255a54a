/* SPDX-License-Identifier: MIT */
/* Parses and prints numbers, durations and sizes. */
#include "common/units.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/text.h"

#define SECOND UINT64_C(1000)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)

struct unit {
    const char *suffix;
    uint64_t scale;
};

/* Both end with a NULL suffix. */
static const struct unit duration_units[] = {
    {"d", DAY}, {"h", HOUR}, {"m", MINUTE}, {"s", SECOND}, {"ms", 1}, {"", SECOND}, {NULL, 0},
};
static const struct unit size_units[] = {
    {"T", 1ULL << 40}, {"TB", 1ULL << 40}, {"TiB", 1ULL << 40},
    {"G", 1ULL << 30}, {"GB", 1ULL << 30}, {"GiB", 1ULL << 30},
    {"M", 1ULL << 20}, {"MB", 1ULL << 20}, {"MiB", 1ULL << 20},
    {"K", 1ULL << 10}, {"KB", 1ULL << 10}, {"KiB", 1ULL << 10},
    {"", 1},           {"B", 1},           {NULL, 0},
};

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

enum rdzv_status rdzv_parse_int(const char *text, int64_t min, int64_t max, int64_t *out)
{
    char *end;

    errno = 0;
    int64_t number = strtoll(text, &end, 10);
    if (!is_digit(text[text[0] == '-' || text[0] == '+']) || *end || errno || number < min ||
        number > max)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "\"%s\" is not a whole number from %" PRId64 " to %" PRId64,
                         RDZV_ESCAPED(rdzv_str(text)), min, max);
    *out = number;
    return RDZV_OK;
}

/* In integers, because strtod() is inexact and takes its decimal point from the locale. */
static bool parse_quantity(const char *text, const struct unit *unit, uint64_t *out)
{
    enum {
        DIGITS_MAX = 19
    };
    __uint128_t digits = 0;
    uint64_t divisor = 1;
    bool after_point = false;

    if (!is_digit(*text))
        return false;
    for (int count = 1; is_digit(*text); count++) {
        if (count > DIGITS_MAX)
            return false;
        digits = digits * 10 + (unsigned)(*text++ - '0');
        if (after_point) {
            divisor *= 10;
        } else if (text[0] == '.' && is_digit(text[1])) {
            after_point = true;
            text++;
        }
    }
    text += *text == ' ' && text[1];
    while (unit->suffix && strcasecmp(text, unit->suffix) != 0)
        unit++;

    /* Rounding up keeps a tiny quantity from becoming 0, which often means "the default". */
    __uint128_t quantity = (digits * unit->scale + divisor - 1) / divisor;
    if (!unit->suffix || quantity > INT64_MAX)
        return false;
    *out = (uint64_t)quantity;
    return true;
}

enum rdzv_status rdzv_parse_duration(const char *text, uint64_t *out_ms)
{
    if (strcasecmp(text, "never") == 0)
        *out_ms = RDZV_NEVER;
    else if (!parse_quantity(text, duration_units, out_ms))
        return rdzv_fail(RDZV_ERR_INVALID,
                         "bad duration \"%s\": write it like 500ms, 30s, 5m, 2h, 1d or never",
                         RDZV_ESCAPED(rdzv_str(text)));
    return RDZV_OK;
}

enum rdzv_status rdzv_parse_size(const char *text, uint64_t *out)
{
    if (!parse_quantity(text, size_units, out))
        return rdzv_fail(RDZV_ERR_INVALID, "bad size \"%s\": write it like 512, 4K, 64M or 1G",
                         RDZV_ESCAPED(rdzv_str(text)));
    return RDZV_OK;
}

static void format_two_units(char out[RDZV_UNIT_TEXT_MAX], uint64_t ms)
{
    const struct unit *major = duration_units;

    while (ms < major->scale)
        major++;

    const struct unit *minor = major + 1;
    uint64_t rest = ms % major->scale / minor->scale;
    int length =
        snprintf(out, RDZV_UNIT_TEXT_MAX, "%" PRIu64 "%s", ms / major->scale, major->suffix);
    if (rest)
        snprintf(out + length, (size_t)(RDZV_UNIT_TEXT_MAX - length), "%" PRIu64 "%s", rest,
                 minor->suffix);
}

char *rdzv_format_duration(char out[RDZV_UNIT_TEXT_MAX], uint64_t ms)
{
    uint64_t tenths = ms % SECOND / 100;

    if (ms == RDZV_NEVER)
        snprintf(out, RDZV_UNIT_TEXT_MAX, "never");
    else if (ms >= MINUTE)
        format_two_units(out, ms);
    else if (ms < SECOND)
        snprintf(out, RDZV_UNIT_TEXT_MAX, "%" PRIu64 "ms", ms);
    else if (tenths)
        snprintf(out, RDZV_UNIT_TEXT_MAX, "%" PRIu64 ".%" PRIu64 "s", ms / SECOND, tenths);
    else
        snprintf(out, RDZV_UNIT_TEXT_MAX, "%" PRIu64 "s", ms / SECOND);
    return out;
}

char *rdzv_format_size(char out[RDZV_UNIT_TEXT_MAX], uint64_t bytes)
{
    const struct unit *unit = size_units;

    while (unit->scale > 1 && (bytes == 0 || bytes % unit->scale != 0))
        unit++;
    snprintf(out, RDZV_UNIT_TEXT_MAX, "%" PRIu64 "%s", bytes / unit->scale, unit->suffix);
    return out;
}
