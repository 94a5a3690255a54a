/* SPDX-License-Identifier: MIT */
/* The macros of Python's string.Template, which torchrun takes in arguments and line prefixes. */
#pragma once

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

/** The length of "$NAME" or "${NAME}" if @p text begins with either, or else 0. */
static inline size_t macro_match(const char *text, const char *name)
{
    bool has_braces = text[0] == '$' && text[1] == '{';
    size_t start = has_braces ? 2 : 1, end = start + strlen(name);

    if (text[0] != '$' || strncmp(text + start, name, end - start) != 0)
        return 0;
    if (has_braces)
        return text[end] == '}' ? end + 1 : 0;
    return isalnum((unsigned char)text[end]) || text[end] == '_' ? 0 : end;
}
