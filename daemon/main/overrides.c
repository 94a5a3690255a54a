/* SPDX-License-Identifier: MIT */
/* Keeps settings as text, so that they can be layered and compared whatever their type. */
#include "daemon/main/overrides.h"

#include <stdlib.h>

#include "common/error.h"

enum rdzv_status overrides_add(struct overrides *overrides, const struct setting *setting,
                               const char *text, unsigned line)
{
    struct settings scratch = {0}; /* Parsing the text checks it. */
    enum rdzv_status status = settings_set(&scratch, setting->name, text);

    settings_free(&scratch);
    if (status != RDZV_OK)
        return status;

    struct override *items = realloc(overrides->items, (overrides->count + 1) * sizeof(*items));
    if (!items)
        return rdzv_fail_nomem("a setting");
    overrides->items = items;
    items[overrides->count] = (struct override){setting, strdup(text), line};
    if (!items[overrides->count].text)
        return rdzv_fail_nomem("a setting");
    overrides->count++;
    return RDZV_OK;
}

const struct override *overrides_next(const struct overrides *overrides,
                                      const struct setting *setting, const struct override *after)
{
    for (size_t i = after ? (size_t)(after - overrides->items) + 1 : 0; i < overrides->count; i++) {
        if (overrides->items[i].setting == setting)
            return &overrides->items[i];
    }
    return NULL;
}

bool overrides_equal(const struct overrides *a, const struct overrides *b,
                     const struct setting *setting)
{
    const struct override *in_a = NULL;
    const struct override *in_b = NULL;

    do {
        in_a = overrides_next(a, setting, in_a);
        in_b = overrides_next(b, setting, in_b);
    } while (in_a && in_b && strcmp(in_a->text, in_b->text) == 0);
    return !in_a && !in_b;
}

enum rdzv_status overrides_apply(const struct overrides *overrides, const struct overrides *except,
                                 struct settings *settings)
{
    enum rdzv_status status = RDZV_OK;

    for (size_t i = 0; status == RDZV_OK && i < overrides->count; i++) {
        const struct override *override = &overrides->items[i];

        if (!except || !overrides_next(except, override->setting, NULL))
            status = settings_set(settings, override->setting->name, override->text);
    }
    return status;
}

void overrides_free(struct overrides *overrides)
{
    for (size_t i = 0; i < overrides->count; i++)
        free(overrides->items[i].text);
    free(overrides->items);
    *overrides = (struct overrides){0};
}
