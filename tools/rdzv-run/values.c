/* SPDX-License-Identifier: MIT */
/* Numbers, choices and lists in the values of flags, and the messages about bad ones. */
#include "tools/rdzv-run/values.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/units.h"
#include "tools/rdzv-run/report.h"

void usage_error(const char *format, ...)
{
    char problem[RDZV_ERRMSG_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(problem, sizeof(problem), format, arguments);
    va_end(arguments);
    report("%s", problem);
    fputs("Try 'rdzv-run --help'.\n", stderr);
    exit(EXIT_USAGE);
}

void reject(const char *source, const char *format, ...)
{
    char problem[RDZV_ERRMSG_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(problem, sizeof(problem), format, arguments);
    va_end(arguments);
    report("%s: %s", source, problem);
    exit(EXIT_USAGE);
}

void require(enum rdzv_status status, const char *source)
{
    if (status != RDZV_OK)
        reject(source, "%s", rdzv_errmsg());
}

int read_number(const char *text, int min, int max, const char *source)
{
    int64_t value = 0;

    /* Some versions of `wc -l` pad their count, and torchrun accepts that. */
    require(rdzv_parse_int(text + strspn(text, " \t"), min, max, &value), source);
    return (int)value;
}

int read_choice(const char *text, const char *const *choices, const char *source)
{
    char list[ITEM_MAX] = "";

    for (int i = 0; choices[i]; i++) {
        const char *separator = choices[i + 1] ? ", " : " nor ";
        size_t length = strlen(list);

        if (strcmp(text, choices[i]) == 0)
            return i;
        snprintf(list + length, sizeof(list) - length, "%s%s", i ? separator : "", choices[i]);
    }
    reject(source, "\"%s\" is neither %s", QUOTABLE(text), list);
}

static void trim_end(char *text)
{
    for (size_t length = strlen(text); length > 0 && text[length - 1] == ' '; length--)
        text[length - 1] = '\0';
}

bool next_item(const char **rest, char out[ITEM_MAX], const char *source)
{
    if (!*rest)
        return false;

    const char *item = *rest + strspn(*rest, " ");
    size_t length = strcspn(item, ",");

    if (length >= ITEM_MAX)
        reject(source, "\"%s\" is too long", QUOTABLE(item));
    memcpy(out, item, length);
    out[length] = '\0';
    trim_end(out);
    *rest = item[length] ? item + length + 1 : NULL;
    return true;
}

char *split_item(char *item, char separator)
{
    char *found = strchr(item, separator);

    if (!found)
        return NULL;
    *found++ = '\0';
    trim_end(item);
    return found + strspn(found, " ");
}
