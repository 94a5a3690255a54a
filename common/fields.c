/* SPDX-License-Identifier: MIT */
/* Encodes and decodes integers, bytes and lists. */
#include "common/fields.h"

static void put_u32(struct rdzv_buffer *out, uint32_t value)
{
    uint32_t little = htole32(value);

    rdzv_buffer_append(out, &little, sizeof(little));
}

static void put_u64(struct rdzv_buffer *out, uint64_t value)
{
    uint64_t little = htole64(value);

    rdzv_buffer_append(out, &little, sizeof(little));
}

void rdzv_item_encode(struct rdzv_buffer *out, struct rdzv_bytes item)
{
    if (item.size >= RDZV_ABSENT)
        out->failed = true;
    put_u32(out, (uint32_t)item.size);
    rdzv_buffer_append(out, item.data, item.size);
}

void rdzv_fields_encode(struct rdzv_buffer *out, const struct rdzv_field *field,
                        const void *message)
{
    for (; field->type != FIELD_END; field++) {
        const void *member = (const uint8_t *)message + field->offset;
        const struct rdzv_list *list = member;

        switch (field->type) {
        case FIELD_U32:
            put_u32(out, *(const uint32_t *)member);
            break;
        case FIELD_U64:
            put_u64(out, *(const uint64_t *)member);
            break;
        case FIELD_BYTES:
            rdzv_item_encode(out, *(const struct rdzv_bytes *)member);
            break;
        case FIELD_LIST:
            put_u32(out, list->count);
            rdzv_buffer_append(out, list->encoded.data, list->encoded.size);
            break;
        }
    }
}

void rdzv_fields_encode_item(struct rdzv_buffer *out, const struct rdzv_field *field,
                             const void *message)
{
    size_t start = out->size;

    put_u32(out, 0);
    rdzv_fields_encode(out, field, message);
    if (!out->failed)
        rdzv_store_u32(out->data + start, (uint32_t)(out->size - start - sizeof(uint32_t)));
}

/* Returns the first @p size bytes, or NULL if there are not that many. */
static const uint8_t *take(struct rdzv_bytes *rest, size_t size)
{
    const uint8_t *front = rest->data;

    if (rest->size < size)
        return NULL;
    *rest = rdzv_mem(front + size, rest->size - size);
    return front;
}

static bool take_u32(struct rdzv_bytes *rest, uint32_t *out)
{
    const uint8_t *bytes = take(rest, sizeof(*out));

    if (bytes)
        *out = rdzv_load_u32(bytes);
    return bytes != NULL;
}

static bool take_u64(struct rdzv_bytes *rest, uint64_t *out)
{
    const uint8_t *bytes = take(rest, sizeof(*out));

    if (bytes)
        *out = rdzv_load_u64(bytes);
    return bytes != NULL;
}

static bool take_bytes(struct rdzv_bytes *rest, struct rdzv_bytes *out)
{
    return rdzv_item_next(rest, out) && out->data;
}

static bool take_list(struct rdzv_bytes *rest, struct rdzv_list *out)
{
    struct rdzv_bytes item;

    if (!take_u32(rest, &out->count))
        return false;
    out->encoded = *rest;
    for (uint32_t i = 0; i < out->count; i++) {
        if (!take_bytes(rest, &item))
            return false;
    }
    out->encoded.size -= rest->size;
    return true;
}

bool rdzv_fields_decode(struct rdzv_bytes *rest, const struct rdzv_field *field, void *message)
{
    bool whole = true;

    for (; whole && field->type != FIELD_END; field++) {
        void *member = (uint8_t *)message + field->offset;

        switch (field->type) {
        case FIELD_U32:
            whole = take_u32(rest, member);
            break;
        case FIELD_U64:
            whole = take_u64(rest, member);
            break;
        case FIELD_BYTES:
            whole = take_bytes(rest, member);
            break;
        case FIELD_LIST:
            whole = take_list(rest, member);
            break;
        }
    }
    return whole;
}
