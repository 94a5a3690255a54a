/* SPDX-License-Identifier: MIT */
/* Reads the fields of JSON that another process sent, and so may lack them. */
#pragma once

#include <jansson.h>

#include "common/buffer.h"
#include "common/text.h"

/** 0 if it is no integer. */
static inline json_int_t number_of(const json_t *object, const char *field)
{
    return json_integer_value(json_object_get(object, field));
}

/** "" if it is no string. */
static inline const char *text_of(const json_t *object, const char *field)
{
    const char *text = json_string_value(json_object_get(object, field));

    return text ? text : "";
}

/** "-" if it is no string. Whatever the daemon sent, no control character reaches the terminal. */
static inline void put_string(struct rdzv_buffer *out, const json_t *string)
{
    const char *text = json_is_string(string) ? json_string_value(string) : "-";

    for (; *text; text++)
        rdzv_buffer_append(out, &(char){rdzv_printable(*text)}, 1);
}
