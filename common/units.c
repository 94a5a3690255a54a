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

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

struct unit {
    uint64_t scale;
    const char *names[6]; /* The first is the one that is printed. */
};

/* Both tables run from the largest unit to the smallest, and end with a scale of 0. */
static const struct unit duration_units[] = {
    {DAY, {"d", "day", "days"}},
    {HOUR, {"h", "hr", "hrs", "hour", "hours"}},
    {MINUTE, {"m", "min", "mins", "minute", "minutes"}},
    {SECOND, {"s", "", "sec", "secs", "second", "seconds"}},
    {1, {"ms", "msec", "millisecond", "milliseconds"}},
    {0},
};
static const struct unit size_units[] = {
    {1ULL << 40, {"T", "Ti", "TB", "TiB"}}, {1ULL << 30, {"G", "Gi", "GB", "GiB"}},
    {1ULL << 20, {"M", "Mi", "MB", "MiB"}}, {1ULL << 10, {"K", "Ki", "KB", "KiB"}},
    {1, {"", "B", "byte", "bytes"}},        {0},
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

/* A term such as "1.5 min", in fixed point: strtod() is inexact and depends on the locale. */
struct term {
    __uint128_t digits;
    uint64_t divisor; /* A power of ten. */
    const struct unit *unit;
    bool is_bare; /* The number was written without a unit. */
};

static bool take_number(const char **cursor, struct term *term)
{
    enum {
        DIGITS_MAX = 19
    };
    const char *text = *cursor;
    bool after_point = false;

    *term = (struct term){.divisor = 1};
    if (!is_digit(*text))
        return false;
    for (int count = 1; is_digit(*text); count++) {
        if (count > DIGITS_MAX)
            return false;
        term->digits = term->digits * 10 + (unsigned)(*text++ - '0');
        if (after_point) {
            term->divisor *= 10;
        } else if (text[0] == '.' && is_digit(text[1])) {
            after_point = true;
            text++;
        }
    }
    *cursor = text;
    return true;
}

static bool has_name(const struct unit *unit, const char *name, size_t length)
{
    for (size_t i = 0; i < ARRAY_SIZE(unit->names) && unit->names[i]; i++) {
        if (strlen(unit->names[i]) == length && strncasecmp(unit->names[i], name, length) == 0)
            return true;
    }
    return false;
}

static const char *after_inner_space(const char *text)
{
    return text + (text[0] == ' ' && text[1]);
}

/* Parse one term, whose unit must be @p unit or a smaller one. */
static bool take_term(const char **cursor, const struct unit *unit, struct term *term)
{
    if (!take_number(cursor, term))
        return false;

    const char *name = after_inner_space(*cursor);
    size_t length = strspn(name, LETTERS);
    while (unit->scale && !has_name(unit, name, length))
        unit++;
    term->unit = unit;
    term->is_bare = length == 0;
    *cursor = name + length;
    return unit->scale != 0;
}

/* Rounding up keeps a tiny quantity from becoming 0, which often means "the default". */
static __uint128_t value_of(const struct term *term)
{
    return (term->digits * term->unit->scale + term->divisor - 1) / term->divisor;
}

/* Only a number that stands alone may lack its unit: 1h30 would mean minutes, and 1m30 seconds. */
static bool sum_durations(const char *text, uint64_t *out_ms)
{
    __uint128_t sum = 0;
    struct term term;

    for (const struct unit *largest = duration_units;; largest = term.unit + 1) {
        if (!take_term(&text, largest, &term) ||
            (term.is_bare && (*text || largest != duration_units)))
            return false;
        sum += value_of(&term);
        if (!*text)
            break;
        text = after_inner_space(text);
    }
    if (sum > INT64_MAX)
        return false;
    *out_ms = (uint64_t)sum;
    return true;
}

enum rdzv_status rdzv_parse_duration(const char *text, uint64_t *out_ms)
{
    if (strcasecmp(text, "never") == 0)
        *out_ms = RDZV_NEVER;
    else if (!sum_durations(text, out_ms))
        return rdzv_fail(RDZV_ERR_INVALID,
                         "bad duration \"%s\": write it like 500ms, 30s, 5m, 1h30m, 1d or never",
                         RDZV_ESCAPED(rdzv_str(text)));
    return RDZV_OK;
}

enum rdzv_status rdzv_parse_size(const char *text, uint64_t *out)
{
    const char *rest = text;
    struct term term;

    /* Refuse fractions of a byte: 1.000 may mean a thousand, and 1.5 lacks its unit. */
    if (!take_term(&rest, size_units, &term) || *rest || value_of(&term) > INT64_MAX ||
        (term.unit->scale == 1 && term.divisor > 1))
        return rdzv_fail(RDZV_ERR_INVALID, "bad size \"%s\": write it like 512, 4K, 64M or 1G",
                         RDZV_ESCAPED(rdzv_str(text)));
    *out = (uint64_t)value_of(&term);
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
        snprintf(out, RDZV_UNIT_TEXT_MAX, "%" PRIu64 "%s", ms / major->scale, major->names[0]);
    if (rest)
        snprintf(out + length, (size_t)(RDZV_UNIT_TEXT_MAX - length), "%" PRIu64 "%s", rest,
                 minor->names[0]);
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
    snprintf(out, RDZV_UNIT_TEXT_MAX, "%" PRIu64 "%s", bytes / unit->scale, unit->names[0]);
    return out;
}
