/* SPDX-License-Identifier: MIT */
/* Helpers for building JSON, which turn a lack of memory into NULL. */
#pragma once

#include <jansson.h>

#include "daemon/base/blob.h"

/** Take over @p item and append it. On failure, the array is freed and becomes NULL. */
void report_append(json_t **array, json_t *item);

/** Take over @p json, which may be NULL, and return its text. */
struct blob *report_to_blob(struct account *account, json_t *json);
