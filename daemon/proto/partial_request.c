/* SPDX-License-Identifier: MIT */
/* Both protocols encode a list as a count and length-prefixed items. Only the widths differ. */
#include "daemon/proto/partial_request.h"

#include "common/torch_wire.h"
#include "daemon/core/early_lookup.h"

static const struct list_request {
    uint16_t op;
    enum torch_opcode torch_opcode;
    uint16_t native_fields; /* The bytes between the header and the list. */
    bool has_values;
    bool makes_entries;
} list_requests[] = {
    {RDZV_OP_WAIT, TORCH_WAIT, .native_fields = 2 * sizeof(uint64_t), .makes_entries = true},
    {RDZV_OP_MULTI_SET, TORCH_MULTI_SET, .has_values = true, .makes_entries = true},
    {RDZV_OP_MULTI_GET, TORCH_MULTI_GET, .makes_entries = false},
    {RDZV_OP_CHECK, TORCH_CHECK, .makes_entries = false},
};

/* In every request above, the list's count lies within this many bytes of the start. */
enum {
    LEAST_SIZE = 64
};

static const struct list_request *identify(const uint8_t *request, bool torch_framing)
{
    struct rdzv_wire_request header = {0};

    if (!torch_framing)
        rdzv_wire_request_decode_header(request, &header);
    for (size_t i = 0; i < ARRAY_SIZE(list_requests); i++) {
        const struct list_request *kind = &list_requests[i];

        if (torch_framing ? kind->torch_opcode == request[0] : kind->op == header.op)
            return kind;
    }
    return NULL;
}

static uint64_t load_number(const void *at, size_t width)
{
    return width == sizeof(uint64_t) ? rdzv_load_u64(at) : rdzv_load_u32(at);
}

/* Returns false if the item has not fully arrived. */
static bool take_item(struct rdzv_bytes *rest, size_t width, struct rdzv_bytes *out)
{
    if (rest->size < width || load_number(rest->data, width) > rest->size - width)
        return false;
    *out = rdzv_mem((const uint8_t *)rest->data + width, load_number(rest->data, width));
    *rest = rdzv_mem((const uint8_t *)out->data + out->size, rest->size - width - out->size);
    return true;
}

/* Consumes the complete keys in @p rest, and encodes them into @p out. Returns their number. */
static uint32_t take_keys(struct rdzv_bytes *rest, size_t width, bool has_values, uint64_t max_key,
                          struct rdzv_buffer *out)
{
    struct rdzv_bytes next = *rest;
    struct rdzv_bytes key;
    struct rdzv_bytes value;
    uint32_t count = 0;

    while (take_item(&next, width, &key) && key.size <= max_key &&
           (!has_values || take_item(&next, width, &value))) {
        rdzv_item_encode(out, key);
        *rest = next;
        count++;
    }
    return count;
}

void partial_request_scan(struct client *client, bool torch_framing, struct rdzv_bytes partial)
{
    /* A session's frame has PyTorch's request as its only field. */
    if (client->has_torch_keys && !torch_framing) {
        size_t skipped = MIN(RDZV_REQUEST_HEADER_SIZE + sizeof(uint32_t), partial.size);

        partial = rdzv_mem((const uint8_t *)partial.data + skipped, partial.size - skipped);
        torch_framing = true;
    }

    const uint8_t *request = partial.data;
    const struct list_request *kind =
        client->job && partial.size >= LEAST_SIZE ? identify(request, torch_framing) : NULL;

    if (!kind)
        return;

    /* PyTorch's count is of keys. The native count includes the values. */
    size_t width = torch_framing ? sizeof(uint64_t) : sizeof(uint32_t);
    size_t count_offset = torch_framing ? 1 : RDZV_REQUEST_HEADER_SIZE + kind->native_fields;
    uint64_t items = load_number(request + count_offset, width);
    struct early_lookup *lookup =
        early_lookup_obtain(client, kind->has_values && !torch_framing ? items / 2 : items);
    if (!lookup || lookup->has_stopped)
        return;

    size_t start = MAX(lookup->bytes_seen, count_offset + width);
    struct rdzv_bytes rest = {request + start, partial.size - start};
    struct rdzv_buffer keys = {0};
    uint32_t count =
        take_keys(&rest, width, kind->has_values, client->core->settings->max_key, &keys);
    const struct key_list list = {.rest = {keys.data, keys.size},
                                  .by_torch = client->has_torch_keys};

    if (!keys.failed && early_lookup_add(lookup, list, count, kind->makes_entries))
        lookup->bytes_seen = partial.size - rest.size;
    else
        lookup->has_stopped = true;
    rdzv_buffer_free(&keys);
}
