/* SPDX-License-Identifier: MIT */
/* Numbers, durations and sizes as people write them. A parser leaves *out alone on failure. */
#pragma once

#include <rdzv/rdzv.h>

/** A decimal integer from @p min to @p max, with nothing around it. */
enum rdzv_status rdzv_parse_int(const char *text, int64_t min, int64_t max, int64_t *out);

/** "500ms", "1.5s", "5min", "2h30m", "1 day", bare seconds, or "never", which gives RDZV_NEVER. */
enum rdzv_status rdzv_parse_duration(const char *text, uint64_t *out_ms);

/** "512", "4K", "64M", "1.5G" or "1T", in powers of 1024. "Ki", "KiB" and "KB" all mean "K". */
enum rdzv_status rdzv_parse_size(const char *text, uint64_t *out);

enum {
    RDZV_UNIT_TEXT_MAX = 32
};

/** "500ms", "2.5s", "4m10s", "3h" or "never", rounded down. Returns @p out. */
char *rdzv_format_duration(char out[RDZV_UNIT_TEXT_MAX], uint64_t ms);

/** In the largest unit that keeps it exact: "64M", "1025". Returns @p out. */
char *rdzv_format_size(char out[RDZV_UNIT_TEXT_MAX], uint64_t bytes);

/* Both formats, for messages. The text lives until the end of the enclosing block. */
#define RDZV_DURATION(ms) rdzv_format_duration((char[RDZV_UNIT_TEXT_MAX]){0}, ms)
#define RDZV_SIZE(bytes) rdzv_format_size((char[RDZV_UNIT_TEXT_MAX]){0}, bytes)
