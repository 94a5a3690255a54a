/* SPDX-License-Identifier: MIT */
/* Overrides of the defaults: settings as they were written, on the command line or in the file. */
#pragma once

#include "daemon/settings.h"

struct override {
    const struct setting *setting;
    char *text;
    unsigned line; /* In the file; 0 for a flag. */
};

/** All zeroes is an empty list. */
struct overrides {
    struct override *items;
    size_t count;
};

/** Check @p text, and append a copy. */
enum rdzv_status overrides_add(struct overrides *overrides, const struct setting *setting,
                               const char *text, unsigned line);

/** The override of @p setting after @p after, or the first if that is NULL. NULL at the end. */
const struct override *overrides_next(const struct overrides *overrides,
                                      const struct setting *setting, const struct override *after);

/** Whether both lists give @p setting the same texts, in the same order. */
bool overrides_equal(const struct overrides *a, const struct overrides *b,
                     const struct setting *setting);

/** Store each override in @p settings, unless its setting is in @p except, which may be NULL. */
enum rdzv_status overrides_apply(const struct overrides *overrides, const struct overrides *except,
                                 struct settings *settings);

void overrides_free(struct overrides *overrides);
