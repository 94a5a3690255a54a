/* SPDX-License-Identifier: MIT */
/* A table-driven codec: one encoder and one decoder follow each message's list of fields. */
#pragma once

#include "common/wire.h"

enum rdzv_field_type {
    FIELD_END,
    FIELD_U32,
    FIELD_U64,
    FIELD_BYTES,
    FIELD_LIST
};

/** A list of them ends with FIELD_END. */
struct rdzv_field {
    uint8_t type;
    uint8_t offset;
};

/* clang-format off */
#define FIELD(message, member) {                               \
    _Generic(((struct message *)0)->member,                    \
             uint32_t: FIELD_U32, int32_t: FIELD_U32,          \
             uint64_t: FIELD_U64, int64_t: FIELD_U64,          \
             struct rdzv_bytes: FIELD_BYTES,                   \
             struct rdzv_list: FIELD_LIST),                    \
    offsetof(struct message, member)}
/* clang-format on */

void rdzv_fields_encode(struct rdzv_buffer *out, const struct rdzv_field *field,
                        const void *message);

/** Take the fields off the front of @p rest. False if it is too short for them. */
bool rdzv_fields_decode(struct rdzv_bytes *rest, const struct rdzv_field *field, void *message);

/** Encode @p message as one item of a list. */
void rdzv_fields_encode_item(struct rdzv_buffer *out, const struct rdzv_field *field,
                             const void *message);
