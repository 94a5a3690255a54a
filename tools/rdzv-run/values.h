/* SPDX-License-Identifier: MIT */
/* Reads the values of flags. Every function here exits with EXIT_USAGE after a mistake. */
#pragma once

#include "common/error.h"
#include "common/text.h"

/** A mistake in the command line as a whole. */
_Noreturn void usage_error(const char *format, ...) PRINTF_LIKE(1);

/** A mistake in one value, which came from the flag or variable @p source. */
_Noreturn void reject(const char *source, const char *format, ...) PRINTF_LIKE(2);

/** Unless @p status is RDZV_OK, reject with rdzv_errmsg(). */
void require(enum rdzv_status status, const char *source);

int read_number(const char *text, int min, int max, const char *source);

/** The index of @p text in @p choices, which ends in NULL. */
int read_choice(const char *text, const char *const *choices, const char *source);

enum {
    ITEM_MAX = 256
};

/**
 * Copy the next item of a list with commas, without the spaces around it, and advance *rest.
 * Returns false after the last one.
 */
bool next_item(const char **rest, char out[ITEM_MAX], const char *source);

/** Cut @p item at its first @p separator. Returns what follows it, or NULL if it has none. */
char *split_item(char *item, char separator);

#define QUOTABLE(text) RDZV_ESCAPED(rdzv_str(text))
