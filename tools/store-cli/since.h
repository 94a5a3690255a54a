/* SPDX-License-Identifier: MIT */
/* The value of --since. */
#pragma once

#include <rdzv/rdzv.h>

/**
 * Read a point in time: a duration before @p now_ms, such as "7d" or "2 hours ago"; a day, a time
 * of day or both, such as "yesterday 18:00", "monday" or "2027-01-02T03:04:05Z"; "now"; or "@" and
 * Unix seconds. Times are local unless they name an offset.
 * @param out_ms Receives Unix time, as @p now_ms is.
 */
enum rdzv_status since_parse(const char *text, uint64_t now_ms, int64_t *out_ms);
