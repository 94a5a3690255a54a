/* SPDX-License-Identifier: MIT */
/* The public functions on keys and queues. */
#include <stdlib.h>

#include "client/loop.h"
#include "client/values.h"
#include "common/clock.h"

static enum rdzv_status write_key(struct rdzv_client *client, enum rdzv_op op,
                                  struct rdzv_bytes key, struct rdzv_bytes value)
{
    struct rdzv_rpc rpc = {.request = {.op = op, .key = key, .value = value}};

    return rdzv_client_call(client, &rpc);
}

static enum rdzv_status tie_to_group(struct rdzv_rpc *rpc, const struct rdzv_client *client,
                                     const struct rdzv_group *group)
{
    if (group && group->client != client)
        return rdzv_fail(RDZV_ERR_INVALID, "%s: the group \"%s\" belongs to another client",
                         rdzv_op_name(rpc->request.op), group->name);
    rpc->request.group = group ? group->membership.group : 0;
    return RDZV_OK;
}

static enum rdzv_status read_key(struct rdzv_client *client, enum rdzv_op op, struct rdzv_bytes key,
                                 const struct rdzv_group *group, int64_t timeout_ms,
                                 struct rdzv_value *value)
{
    struct rdzv_rpc rpc = {
        .request = {.op = op, .key = key}, .timeout_ms = timeout_ms, .body = value};

    if (value)
        *value = (struct rdzv_value){0};

    enum rdzv_status status = tie_to_group(&rpc, client, group);
    return status == RDZV_OK ? rdzv_client_call(client, &rpc) : status;
}

static enum rdzv_status encode_item(struct rdzv_buffer *list, const struct rdzv_bytes *items,
                                    size_t index)
{
    if (!items || (!items[index].data && items[index].size > 0))
        return rdzv_fail(RDZV_ERR_INVALID, "key or value %zu of the list is at a NULL pointer",
                         index);
    if (items[index].size >= RDZV_ABSENT || list->size >= UINT32_MAX)
        return rdzv_fail(RDZV_ERR_LIMIT, "the list is past the protocol's limit of 4G");
    rdzv_item_encode(list, items[index]);
    return list->failed ? rdzv_fail_nomem("the request") : RDZV_OK;
}

/* Send a request with a list of keys. Only RDZV_OP_MULTI_SET has @p values. */
static enum rdzv_status call_with_keys(struct rdzv_client *client, struct rdzv_rpc *rpc,
                                       const struct rdzv_bytes *keys,
                                       const struct rdzv_bytes *values, size_t count)
{
    bool in_pairs = rpc->request.op == RDZV_OP_MULTI_SET;
    struct rdzv_buffer list = {0};
    enum rdzv_status status = RDZV_OK;

    for (size_t i = 0; i < count && status == RDZV_OK; i++) {
        status = encode_item(&list, keys, i);
        if (status == RDZV_OK && in_pairs)
            status = encode_item(&list, values, i);
    }
    rpc->request.items.count = (uint32_t)(in_pairs ? 2 * count : count);
    rpc->request.items.encoded = rdzv_mem(list.data, list.size);
    if (status == RDZV_OK)
        status = rdzv_client_call(client, rpc);
    rdzv_buffer_free(&list);
    return status;
}

enum rdzv_status rdzv_set(struct rdzv_client *client, struct rdzv_bytes key,
                          struct rdzv_bytes value)
{
    return write_key(client, RDZV_OP_SET, key, value);
}

enum rdzv_status rdzv_append(struct rdzv_client *client, struct rdzv_bytes key,
                             struct rdzv_bytes value)
{
    return write_key(client, RDZV_OP_APPEND, key, value);
}

enum rdzv_status rdzv_delete(struct rdzv_client *client, struct rdzv_bytes key)
{
    return write_key(client, RDZV_OP_DELETE, key, rdzv_mem(NULL, 0));
}

enum rdzv_status rdzv_get(struct rdzv_client *client, struct rdzv_bytes key,
                          struct rdzv_value *value)
{
    return read_key(client, RDZV_OP_GET, key, NULL, RDZV_DEFAULT_TIMEOUT, value);
}

enum rdzv_status rdzv_get_wait(struct rdzv_client *client, struct rdzv_bytes key,
                               struct rdzv_group *group, int64_t timeout_ms,
                               struct rdzv_value *value)
{
    return read_key(client, RDZV_OP_GET_WAIT, key, group, timeout_ms, value);
}

enum rdzv_status rdzv_add(struct rdzv_client *client, struct rdzv_bytes key, int64_t delta,
                          int64_t *sum)
{
    struct rdzv_rpc rpc = {.request = {.op = RDZV_OP_ADD, .key = key, .number = delta}};
    enum rdzv_status status = rdzv_client_call(client, &rpc);

    if (sum)
        *sum = rpc.number;
    return status;
}

enum rdzv_status rdzv_wait(struct rdzv_client *client, const struct rdzv_bytes *keys, size_t count,
                           struct rdzv_group *group, int64_t timeout_ms)
{
    struct rdzv_rpc rpc = {.request.op = RDZV_OP_WAIT, .timeout_ms = timeout_ms};
    enum rdzv_status status = tie_to_group(&rpc, client, group);

    return status == RDZV_OK ? call_with_keys(client, &rpc, keys, NULL, count) : status;
}

enum rdzv_status rdzv_check(struct rdzv_client *client, const struct rdzv_bytes *keys, size_t count,
                            bool *all_present)
{
    struct rdzv_rpc rpc = {.request.op = RDZV_OP_CHECK};

    if (!all_present)
        return rdzv_fail_null("all_present");

    enum rdzv_status status = call_with_keys(client, &rpc, keys, NULL, count);
    *all_present = rpc.number != 0;
    return status;
}

/* The daemon does not send back a value that we have just sent. */
static enum rdzv_status copy_value(struct rdzv_bytes bytes, struct rdzv_value *out)
{
    out->data = calloc(1, bytes.size + 1);
    if (!out->data)
        return rdzv_fail_nomem("a copy of the value, which was stored");
    out->size = bytes.size;
    if (bytes.size > 0)
        memcpy(out->data, bytes.data, bytes.size);
    return RDZV_OK;
}

enum rdzv_status rdzv_compare_set(struct rdzv_client *client, struct rdzv_bytes key,
                                  const struct rdzv_bytes *expected, struct rdzv_bytes desired,
                                  bool *stored, struct rdzv_value *current)
{
    struct rdzv_rpc rpc = {
        .request = {.op = RDZV_OP_COMPARE_SET, .key = key, .value = desired},
        .body = current,
    };

    if (expected)
        rpc.request.expected = *expected;
    else
        rpc.request.flags = RDZV_FLAG_EXPECT_ABSENT;

    enum rdzv_status status = rdzv_client_call(client, &rpc);
    bool did_store = rpc.number & RDZV_COMPARE_STORED;
    if (stored)
        *stored = did_store;
    if (did_store || !(rpc.number & RDZV_COMPARE_PRESENT))
        rdzv_value_free(current);
    return did_store && current ? copy_value(desired, current) : status;
}

enum rdzv_status rdzv_multi_get(struct rdzv_client *client, const struct rdzv_bytes *keys,
                                size_t count, struct rdzv_value **values)
{
    struct rdzv_value body = {0};
    struct rdzv_rpc rpc = {.request.op = RDZV_OP_MULTI_GET, .body = &body};

    if (!values)
        return rdzv_fail_null("values");
    *values = NULL;

    enum rdzv_status status = call_with_keys(client, &rpc, keys, NULL, count);
    if (status == RDZV_OK)
        status = rdzv_values_decode(rdzv_mem(body.data, body.size), count, values);
    rdzv_value_free(&body);
    return status;
}

enum rdzv_status rdzv_multi_set(struct rdzv_client *client, const struct rdzv_bytes *keys,
                                const struct rdzv_bytes *values, size_t count)
{
    struct rdzv_rpc rpc = {.request.op = RDZV_OP_MULTI_SET};

    return call_with_keys(client, &rpc, keys, values, count);
}

/* All pages share one deadline. */
static enum rdzv_status fetch_pages(struct rdzv_client *client, struct rdzv_bytes prefix,
                                    struct rdzv_buffer *pages)
{
    uint64_t deadline = rdzv_after(rdzv_client_now(client), client->config.timeout_ms);
    int64_t cursor = 0;

    do {
        struct rdzv_value page;
        struct rdzv_rpc rpc = {
            .request = {.op = RDZV_OP_LIST_KEYS, .key = prefix, .number = cursor},
            .timeout_ms = (int64_t)rdzv_remaining_ms(rdzv_run_clock_due(&client->clock, deadline)),
            .body = &page,
        };

        if (rpc.timeout_ms == 0)
            return rdzv_fail(RDZV_ERR_TIMEOUT, "list-keys \"%s\": timed out before the last page",
                             RDZV_ESCAPED(prefix));
        if (cursor != 0 && rdzv_thread_is_interrupted())
            return rdzv_fail(RDZV_ERR_CANCELLED, "list-keys \"%s\": cancelled",
                             RDZV_ESCAPED(prefix));

        enum rdzv_status status = rdzv_client_call(client, &rpc);
        if (status != RDZV_OK)
            return status;
        rdzv_buffer_append(pages, page.data, page.size);
        rdzv_value_free(&page);
        cursor = rpc.number;
    } while (cursor != 0 && !pages->failed);
    return pages->failed ? rdzv_fail_nomem("the list of keys") : RDZV_OK;
}

static int compare_keys(const void *left, const void *right)
{
    const struct rdzv_value *a = left;
    const struct rdzv_value *b = right;
    size_t common = MIN(a->size, b->size);
    int order = common > 0 ? memcmp(a->data, b->data, common) : 0;

    return order ? order : (a->size > b->size) - (a->size < b->size);
}

enum rdzv_status rdzv_list_keys(struct rdzv_client *client, struct rdzv_bytes prefix,
                                struct rdzv_value **keys, size_t *count)
{
    struct rdzv_buffer pages = {0};
    size_t found = 0;

    if (!keys || !count)
        return rdzv_fail_null("keys or count");
    *keys = NULL;

    enum rdzv_status status = rdzv_client_check(client);
    if (status == RDZV_OK)
        status = fetch_pages(client, prefix, &pages);
    if (status == RDZV_OK)
        status = rdzv_values_count(rdzv_mem(pages.data, pages.size), &found);
    if (status == RDZV_OK)
        status = rdzv_values_decode(rdzv_mem(pages.data, pages.size), found, keys);
    if (*keys)
        qsort(*keys, found, sizeof(**keys), compare_keys);
    *count = *keys ? found : 0;
    rdzv_buffer_free(&pages);
    return status;
}

enum rdzv_status rdzv_push(struct rdzv_client *client, struct rdzv_bytes queue,
                           struct rdzv_bytes item)
{
    return write_key(client, RDZV_OP_PUSH, queue, item);
}

enum rdzv_status rdzv_pop(struct rdzv_client *client, struct rdzv_bytes queue,
                          struct rdzv_value *item)
{
    return read_key(client, RDZV_OP_POP, queue, NULL, RDZV_DEFAULT_TIMEOUT, item);
}

enum rdzv_status rdzv_pop_wait(struct rdzv_client *client, struct rdzv_bytes queue,
                               struct rdzv_group *group, int64_t timeout_ms,
                               struct rdzv_value *item)
{
    return read_key(client, RDZV_OP_POP_WAIT, queue, group, timeout_ms, item);
}

enum rdzv_status rdzv_queue_length(struct rdzv_client *client, struct rdzv_bytes queue,
                                   size_t *length)
{
    struct rdzv_rpc rpc = {.request = {.op = RDZV_OP_QUEUE_LENGTH, .key = queue}};

    if (!length)
        return rdzv_fail_null("length");

    enum rdzv_status status = rdzv_client_call(client, &rpc);
    *length = (size_t)rpc.number;
    return status;
}
