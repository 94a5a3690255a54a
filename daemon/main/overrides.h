/* SPDX-License-Identifier: MIT */
/* Settings as somebody wrote them, on the command line or in a file. */
#pragma once

#include "daemon/settings.h"

struct choice {
    const struct setting *setting;
    char *text;
    unsigned line; /* In the file. */
};

/** All zeroes is an empty list. */
struct choices {
    struct choice *items;
    size_t count;
};

/** Check @p text, and append a copy. */
enum rdzv_status choices_add(struct choices *choices, const struct setting *setting,
                             const char *text, unsigned line);

/** The first choice for @p setting that follows @p after, which may be NULL. NULL at the end. */
const struct choice *choices_next(const struct choices *choices, const struct setting *setting,
                                  const struct choice *after);

/** Whether both say the same of @p setting. */
bool choices_agree(const struct choices *a, const struct choices *b, const struct setting *setting);

/** Store each choice, except for the settings that @p stronger has. That may be NULL. */
enum rdzv_status choices_apply(const struct choices *choices, const struct choices *stronger,
                               struct settings *settings);

void choices_free(struct choices *choices);
