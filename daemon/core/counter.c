/* SPDX-License-Identifier: MIT */
/* Parses and formats counters. Values have no NUL, and snprintf() would double an add's cost. */
#include "daemon/core/counter.h"

#include <inttypes.h>

#include "common/error.h"
#include "common/text.h"

/* Reads digits from @p *at on. False if there are none, or if they overflow. */
static bool read_digits(const struct blob *value, size_t *at, bool negative, int64_t *out)
{
    size_t start = *at;

    for (*out = 0; *at < value->size && value->data[*at] >= '0' && value->data[*at] <= '9'; ++*at) {
        int digit = value->data[*at] - '0';

        if (__builtin_mul_overflow(*out, 10, out) ||
            __builtin_add_overflow(*out, negative ? -digit : digit, out))
            return false;
    }
    return *at > start;
}

static bool read_counter(const struct blob *value, int64_t *out)
{
    bool negative = value->size > 0 && value->data[0] == '-';
    size_t at = negative;

    return read_digits(value, &at, negative, out) && at == value->size;
}

static bool read_like_strtoll(const struct blob *value, int64_t *out)
{
    size_t at = 0;

    while (at < value->size &&
           (value->data[at] == ' ' || (value->data[at] >= '\t' && value->data[at] <= '\r')))
        at++;

    bool negative = at < value->size && value->data[at] == '-';
    at += negative || (at < value->size && value->data[at] == '+');
    return read_digits(value, &at, negative, out);
}

static enum rdzv_status fail_not_a_number(struct rdzv_bytes key, const struct blob *value)
{
    return rdzv_fail(RDZV_ERR_NOT_A_NUMBER,
                     "add: the key \"%s\" holds \"%s\", which is not a number of 64 bits in "
                     "decimal; set or delete it first",
                     RDZV_ESCAPED(key), RDZV_ESCAPED(blob_bytes(value)));
}

enum rdzv_status counter_add_like_torch(struct rdzv_bytes key, const struct blob *value,
                                        int64_t delta, int64_t *sum)
{
    int64_t old = 0;

    if (value && !read_like_strtoll(value, &old))
        return fail_not_a_number(key, value);
    *sum = (int64_t)((uint64_t)old + (uint64_t)delta);
    return RDZV_OK;
}

enum rdzv_status counter_add(struct rdzv_bytes key, const struct blob *value, int64_t delta,
                             int64_t *sum)
{
    int64_t old = 0;

    if (value && !read_counter(value, &old))
        return fail_not_a_number(key, value);
    if (__builtin_add_overflow(old, delta, sum))
        return rdzv_fail(RDZV_ERR_NOT_A_NUMBER,
                         "add: the key \"%s\" holds %" PRId64 ", and adding %" PRId64
                         " would overflow 64 bits",
                         RDZV_ESCAPED(key), old, delta);
    return RDZV_OK;
}

void counter_write(struct blob *value, int64_t number)
{
    char text[COUNTER_TEXT_MAX];
    size_t start = sizeof(text);
    uint64_t magnitude = number < 0 ? -(uint64_t)number : (uint64_t)number;

    do {
        text[--start] = (char)('0' + magnitude % 10);
        magnitude /= 10;
    } while (magnitude > 0);
    if (number < 0)
        text[--start] = '-';
    value->size = 0;
    blob_append(value, text + start, sizeof(text) - start);
}
