/* SPDX-License-Identifier: MIT */
/* One table of field layouts drives both measuring a request and decoding it. */
#include "common/torch_wire.h"

#include "common/clock.h"
#include "common/error.h"
#include "common/limit.h"
#include "common/text.h"

/* A WORD has 4 bytes and a NUMBER 8. The others begin with a u64 length or count. */
enum field {
    END,
    WORD,
    NUMBER,
    KEY,
    VALUE,
    EXPECTED,
    KEYS,
    PAIRS
};

static const struct layout {
    uint16_t op;
    uint8_t fields[4];
} layouts[TORCH_OPCODES] = {
    [TORCH_VALIDATE] = {0, {WORD}},
    [TORCH_SET] = {RDZV_OP_SET, {KEY, VALUE}},
    [TORCH_COMPARE_SET] = {RDZV_OP_COMPARE_SET, {KEY, EXPECTED, VALUE}},
    [TORCH_GET] = {RDZV_OP_GET, {KEY}},
    [TORCH_ADD] = {RDZV_OP_ADD, {KEY, NUMBER}},
    [TORCH_CHECK] = {RDZV_OP_CHECK, {KEYS}},
    [TORCH_WAIT] = {RDZV_OP_WAIT, {KEYS}},
    [TORCH_NUM_KEYS] = {0, {END}},
    [TORCH_DELETE] = {RDZV_OP_DELETE, {KEY}},
    [TORCH_APPEND] = {RDZV_OP_APPEND, {KEY, VALUE}},
    [TORCH_MULTI_GET] = {RDZV_OP_MULTI_GET, {KEYS}},
    [TORCH_MULTI_SET] = {RDZV_OP_MULTI_SET, {PAIRS}},
    [TORCH_CANCEL_WAIT] = {0, {END}},
    [TORCH_PING] = {0, {WORD}},
    [TORCH_QUEUE_PUSH] = {RDZV_OP_PUSH, {KEY, VALUE}},
    [TORCH_QUEUE_POP] = {RDZV_OP_POP, {KEY}},
    [TORCH_QUEUE_LEN] = {RDZV_OP_QUEUE_LENGTH, {KEY}},
    [TORCH_LIST_KEYS] = {0, {END}},
    [TORCH_BARRIER] = {0, {KEY, NUMBER}},
};

enum {
    LIMITS_SIZE = 3 * sizeof(uint64_t)
};

void torch_limits_encode(struct rdzv_buffer *welcome, const struct torch_limits *limits)
{
    uint8_t bytes[LIMITS_SIZE];

    rdzv_store_u64(bytes, limits->max_key);
    rdzv_store_u64(bytes + 8, limits->max_torch_value);
    rdzv_store_u64(bytes + 16, limits->max_request_keys);
    rdzv_buffer_append(welcome, bytes, sizeof(bytes));
}

bool torch_limits_decode(struct rdzv_bytes body, const struct rdzv_welcome *welcome,
                         struct torch_limits *out)
{
    const uint8_t *at = (const uint8_t *)welcome->held.encoded.data + welcome->held.encoded.size;

    if ((const uint8_t *)body.data + body.size - at < LIMITS_SIZE)
        return false;
    /* The parser counts in 32 bits, and the daemon's settings allow no more. */
    *out = (struct torch_limits){
        .max_key = MIN(rdzv_load_u64(at), INT32_MAX),
        .max_torch_value = MIN(rdzv_load_u64(at + 8), INT32_MAX),
        .max_request_keys = MIN(rdzv_load_u64(at + 16), INT32_MAX),
        .max_message = MIN(welcome->max_message, INT32_MAX),
    };
    return true;
}

enum rdzv_status torch_check_greeting(struct rdzv_bytes bytes)
{
    const uint8_t *first = bytes.data;

    if (memcmp(first, TORCH_GREETING, MIN(bytes.size, TORCH_GREETING_SIZE)) == 0)
        return RDZV_OK;
    /* PyTorch before 2.3 sends no greeting. It begins with a request, and has other opcodes. */
    if (*first < TORCH_CANCEL_WAIT)
        return rdzv_fail(
            RDZV_ERR_PROTOCOL,
            "it has no greeting, like PyTorch before 2.3, whose protocol differs: upgrade PyTorch");
    if (*first == RDZV_CLIENT_MAGIC[0])
        return rdzv_fail(
            RDZV_ERR_PROTOCOL,
            "it looks like an rdzv client, but this port is for PyTorch: use RDZV_ENDPOINT");
    return rdzv_fail(RDZV_ERR_PROTOCOL, "not a PyTorch client: it began with \"%s\"",
                     RDZV_ESCAPED(rdzv_mem(first, MIN(bytes.size, 16))));
}

static enum field next_field(const struct torch_scan *scan, const struct layout *layout)
{
    if (scan->items_left == 0)
        return layout->fields[scan->fields_done];
    return layout->fields[0] == PAIRS && scan->items_left % 2 == 1 ? VALUE : KEY;
}

/* Advances the scan past a field. Only the field's length or count needs to have arrived. */
static enum rdzv_status skip_field(struct torch_scan *scan, const struct torch_limits *limits,
                                   enum field field, const uint8_t *at)
{
    uint64_t length = field >= KEY ? rdzv_load_u64(at) : 0;
    bool is_list = field == KEYS || field == PAIRS;
    enum rdzv_status status = RDZV_OK;

    if (is_list)
        status =
            check_limit("the number of keys", length, "max-request-keys", limits->max_request_keys);
    else if (field == KEY)
        status = check_limit("a key's size", length, "max-key", limits->max_key);
    else if (field > KEY)
        status = check_limit("a value's size", length, "max-torch-value", limits->max_torch_value);
    if (status != RDZV_OK)
        return status;

    uint64_t end = scan->offset + (field == WORD ? 4 : 8) + (is_list ? 0 : length);
    scan->offset = (uint32_t)end;
    if (scan->items_left > 0)
        scan->items_left--;
    else
        scan->fields_done++;
    if (is_list)
        scan->items_left = (uint32_t)length * (field == PAIRS ? 2 : 1);
    return check_limit("the request's size", end, "max-message", limits->max_message);
}

enum rdzv_status torch_measure(struct torch_scan *scan, const struct torch_limits *limits,
                               struct rdzv_bytes bytes, size_t *size)
{
    const uint8_t *data = bytes.data;
    enum rdzv_status status = RDZV_OK;
    enum field field;

    if (data[0] >= TORCH_OPCODES)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED,
                         "unknown PyTorch opcode %u: this is rdzv %s, and may need an upgrade",
                         data[0], PACKAGE_VERSION);
    scan->offset = MAX(scan->offset, 1);
    while (status == RDZV_OK && (field = next_field(scan, &layouts[data[0]])) != END) {
        if (field >= KEY && scan->offset + sizeof(uint64_t) > bytes.size) {
            *size = scan->offset + sizeof(uint64_t);
            return RDZV_OK;
        }
        status = skip_field(scan, limits, field, field >= KEY ? data + scan->offset : NULL);
    }
    *size = scan->offset;
    return status;
}

static uint64_t take_u64(const uint8_t **at)
{
    *at += sizeof(uint64_t);
    return rdzv_load_u64(*at - sizeof(uint64_t));
}

static struct rdzv_bytes take_string(const uint8_t **at)
{
    size_t size = take_u64(at);

    *at += size;
    return rdzv_mem(*at - size, size);
}

/* Re-encodes a list natively. Lengths shrink from 8 bytes to 4, so @p size bytes are enough. */
static struct rdzv_list take_list(const uint8_t *at, size_t size, uint32_t per_entry,
                                  struct rdzv_buffer *items)
{
    uint32_t count = (uint32_t)take_u64(&at) * per_entry;

    if (!rdzv_buffer_reserve(items, size))
        return (struct rdzv_list){0};

    uint8_t *end = items->data;
    for (uint32_t i = 0; i < count; i++) {
        struct rdzv_bytes item = take_string(&at);

        rdzv_store_u32(end, (uint32_t)item.size);
        end = mempcpy(end + sizeof(uint32_t), item.data, item.size);
    }
    items->size = (size_t)(end - items->data);
    return (struct rdzv_list){count, {items->data, items->size}};
}

void torch_decode(const uint8_t *bytes, size_t size, struct rdzv_wire_request *out,
                  struct rdzv_buffer *items)
{
    const struct layout *layout = &layouts[bytes[0]];
    const uint8_t *at = bytes + 1;

    *out = (struct rdzv_wire_request){.op = layout->op, .id = bytes[0], .timeout_ms = RDZV_NEVER};
    for (const uint8_t *field = layout->fields; *field != END; field++) {
        if (*field == WORD)
            out->value = rdzv_mem(at, 4);
        else if (*field == NUMBER)
            out->number = (int64_t)take_u64(&at);
        else if (*field == KEY)
            out->key = take_string(&at);
        else if (*field == VALUE)
            out->value = take_string(&at);
        else if (*field == EXPECTED)
            out->expected = take_string(&at);
        else
            out->items = take_list(at, size, *field == PAIRS ? 2 : 1, items);
    }
}
