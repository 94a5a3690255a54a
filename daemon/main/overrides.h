/* SPDX-License-Identifier: MIT */
/* Settings as somebody wrote them, on the command line or in a file. */
#pragma once

#include "daemon/settings.h"

struct override {
    const struct setting *setting;
    char *text;
    unsigned line; /* In the file. */
};

/** All zeroes is an empty list. */
struct overrides {
    struct override *items;
    size_t count;
};

/** Check @p text, and append a copy. */
enum rdzv_status overrides_add(struct overrides *overrides, const struct setting *setting,
                               const char *text, unsigned line);

/** The first override for @p setting that follows @p after, which may be NULL. NULL at the end. */
const struct override *overrides_next(const struct overrides *overrides,
                                      const struct setting *setting, const struct override *after);

/** Whether both say the same of @p setting. */
bool overrides_equal(const struct overrides *a, const struct overrides *b,
                     const struct setting *setting);

/** Store each override, except for the settings that @p except has. That may be NULL. */
enum rdzv_status overrides_apply(const struct overrides *overrides, const struct overrides *except,
                                 struct settings *settings);

void overrides_free(struct overrides *overrides);
