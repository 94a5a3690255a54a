/* SPDX-License-Identifier: MIT */
/* Keeps settings as text, so that they can be layered and compared whatever their type. */
#include "daemon/main/overrides.h"

#include <stdlib.h>

#include "common/error.h"

static enum rdzv_status check(const struct setting *setting, const char *text)
{
    struct settings scratch = {0};
    enum rdzv_status status = settings_set(&scratch, setting->name, text);

    settings_free(&scratch);
    return status;
}

enum rdzv_status choices_add(struct choices *choices, const struct setting *setting,
                             const char *text, unsigned line)
{
    enum rdzv_status status = check(setting, text);

    if (status != RDZV_OK)
        return status;

    struct choice *items = realloc(choices->items, (choices->count + 1) * sizeof(*items));
    if (!items)
        return rdzv_fail_nomem("a setting");
    choices->items = items;
    items[choices->count] = (struct choice){setting, strdup(text), line};
    if (!items[choices->count].text)
        return rdzv_fail_nomem("a setting");
    choices->count++;
    return RDZV_OK;
}

const struct choice *choices_next(const struct choices *choices, const struct setting *setting,
                                  const struct choice *after)
{
    for (size_t i = after ? (size_t)(after - choices->items) + 1 : 0; i < choices->count; i++) {
        if (choices->items[i].setting == setting)
            return &choices->items[i];
    }
    return NULL;
}

bool choices_agree(const struct choices *a, const struct choices *b, const struct setting *setting)
{
    const struct choice *in_a = NULL;
    const struct choice *in_b = NULL;

    do {
        in_a = choices_next(a, setting, in_a);
        in_b = choices_next(b, setting, in_b);
    } while (in_a && in_b && strcmp(in_a->text, in_b->text) == 0);
    return !in_a && !in_b;
}

enum rdzv_status choices_apply(const struct choices *choices, const struct choices *stronger,
                               struct settings *settings)
{
    enum rdzv_status status = RDZV_OK;

    for (size_t i = 0; status == RDZV_OK && i < choices->count; i++) {
        const struct choice *choice = &choices->items[i];

        if (!stronger || !choices_next(stronger, choice->setting, NULL))
            status = settings_set(settings, choice->setting->name, choice->text);
    }
    return status;
}

void choices_free(struct choices *choices)
{
    for (size_t i = 0; i < choices->count; i++)
        free(choices->items[i].text);
    free(choices->items);
    *choices = (struct choices){0};
}
