/* SPDX-License-Identifier: MIT */
/*
 * Translates PyTorch's requests into calls of the core, and the core's replies back. The protocol
 * has no way to report an error, so any refusal closes the connection.
 */
#include "daemon/proto/torch.h"

#include "common/error.h"
#include "daemon/commands/dispatch.h"
#include "daemon/commands/torch_rules.h"
#include "daemon/core/client.h"
#include "daemon/core/job.h"

enum {
    ALL_PRESENT_BYTE = 0,
    SOME_ABSENT_BYTE = 1
};

static void send_bytes(struct channel *channel, const void *bytes, size_t size)
{
    if (size > 0)
        output_bytes(&channel->output, channel_account(channel), bytes, size);
}

static void send_byte(struct channel *channel, uint8_t byte)
{
    send_bytes(channel, &byte, 1);
}

static void send_number(struct channel *channel, uint64_t number)
{
    uint8_t bytes[8];

    rdzv_store_u64(bytes, number);
    send_bytes(channel, bytes, sizeof(bytes));
}

static void send_value(struct channel *channel, struct blob *value)
{
    send_number(channel, blob_bytes(value).size);
    output_blob(&channel->output, channel_account(channel), value);
}

static void send_values(struct channel *channel, const struct reply *reply)
{
    if (reply->body) {
        output_blob(&channel->output, channel_account(channel), reply->body);
        return;
    }
    for (uint32_t i = 0; i < reply->value_count; i++)
        output_value(&channel->output, channel_account(channel), reply->values[i],
                     sizeof(uint64_t));
}

/* Replies with the key's current value, or with the expected value if the key stays absent. */
static void send_compare_set(struct channel *channel, const struct reply *reply)
{
    const struct rdzv_wire_request *request = channel->running;
    struct rdzv_bytes echo =
        reply->number & RDZV_COMPARE_STORED ? request->value : request->expected;

    if (reply->body) {
        send_value(channel, reply->body);
    } else {
        send_number(channel, echo.size);
        send_bytes(channel, echo.data, echo.size);
    }
}

static void send_result(struct channel *channel, const struct reply *reply, bool found)
{
    switch (reply->id) {
    case TORCH_COMPARE_SET:
        send_compare_set(channel, reply);
        break;
    case TORCH_GET:
        send_value(channel, found ? reply->body : NULL);
        break;
    case TORCH_ADD:
    case TORCH_QUEUE_LEN:
        send_number(channel, (uint64_t)reply->number);
        break;
    case TORCH_CHECK:
        send_byte(channel, reply->number ? ALL_PRESENT_BYTE : SOME_ABSENT_BYTE);
        break;
    case TORCH_WAIT:
    case TORCH_BARRIER:
        send_byte(channel, TORCH_WAKE_BYTE);
        break;
    case TORCH_DELETE:
        send_number(channel, found);
        break;
    case TORCH_MULTI_GET:
        send_values(channel, reply);
        break;
    case TORCH_QUEUE_POP:
        send_number(channel, (uint64_t)reply->number);
        if (found)
            send_value(channel, reply->body);
        break;
    default: /* The writes have no reply. */
        break;
    }
}

static void deliver(struct link *link, const struct reply *reply)
{
    struct channel *channel = channel_of(link);
    struct rdzv_bytes message = blob_bytes(reply->body);

    if (channel->state == CHANNEL_CLOSING)
        return;
    if (reply->status == RDZV_OK || reply->status == RDZV_ERR_NOT_FOUND) {
        send_result(channel, reply, reply->status == RDZV_OK);
        channel_flush_soon(channel);
    } else {
        rdzv_set_errmsg("%.*s", (int)message.size, (const char *)message.data);
        channel_reject(channel);
    }
}

/* Key names are copied into the reply, all in one turn, so their size is checked first. */
static enum rdzv_status admit_key_list(struct channel *channel, struct keyspace *keys)
{
    struct table_link *link;
    uint64_t size = 0;

    TABLE_FOREACH (link, &keys->entries) {
        const struct entry *entry = container_of(link, struct entry, by_name);

        size += entry->value ? sizeof(uint64_t) + !entry->bare + entry->name_size : 0;
    }

    enum rdzv_status status = check_limit("the size of the list of keys", size, "max-message",
                                          channel->core->settings->max_message);
    return status == RDZV_OK ? channel_admit(channel, size) : status;
}

static void send_key_list(struct channel *channel, struct keyspace *keys)
{
    struct table_link *link;

    if (admit_key_list(channel, keys) != RDZV_OK) {
        channel_reject(channel);
        return;
    }
    send_number(channel, keys->value_count);
    TABLE_FOREACH (link, &keys->entries) {
        const struct entry *entry = container_of(link, struct entry, by_name);

        if (!entry->value)
            continue;
        send_number(channel, (uint64_t)entry->name_size + !entry->bare);
        send_bytes(channel, "/", !entry->bare);
        send_bytes(channel, entry->name, entry->name_size);
    }
}

/* Answers the requests for which the core has no command. */
static void run_locally(struct channel *channel, const struct rdzv_wire_request *request)
{
    struct client *client = channel->link.client;

    channel->core->counters.requests++;
    switch (request->id) {
    case TORCH_PING:
        /* PyTorch sends its pid as the nonce. */
        if (client->pid == 0)
            client->pid = rdzv_load_u32(request->value.data);
        send_bytes(channel, request->value.data, request->value.size);
        break;
    case TORCH_NUM_KEYS:
        send_number(channel, client->job->keys->value_count);
        break;
    case TORCH_LIST_KEYS:
        send_key_list(channel, client->job->keys);
        break;
    case TORCH_CANCEL_WAIT:
        core_drop_wait(&channel->link);
        send_byte(channel, TORCH_CANCELLED_BYTE);
        break;
    default:
        rdzv_set_errmsg("it sent PyTorch's greeting twice");
        channel_reject(channel);
    }
    channel_flush_soon(channel);
}

static void run_request(struct channel *channel, const uint8_t *bytes, size_t size)
{
    struct rdzv_buffer items = {0};
    struct rdzv_wire_request request;

    torch_decode(bytes, size, &request, &items);
    if (request.id == TORCH_BARRIER)
        request.op = COMMAND_TORCH_BARRIER;
    if (request.id == TORCH_WAIT || request.id == TORCH_BARRIER)
        core_drop_wait(&channel->link);

    if (items.failed) {
        rdzv_set_errmsg("out of memory for a list of keys");
        channel_reject(channel);
    } else if (request.op == 0) {
        run_locally(channel, &request);
    } else if (torch_rules_admit(channel->link.client, &request)) {
        channel->running = &request;
        core_apply(&channel->link, &request);
        channel->running = NULL;
    }
    rdzv_buffer_free(&items);
}

static struct torch_limits limits_of(const struct core_settings *settings)
{
    return (struct torch_limits){settings->max_key, settings->max_torch_value,
                                 settings->max_request_keys, settings->max_message};
}

static size_t run_greeting(struct channel *channel, const uint8_t *bytes, size_t size)
{
    if (torch_check_greeting(rdzv_mem(bytes, size)) != RDZV_OK)
        return channel_reject(channel);
    if (size < TORCH_GREETING_SIZE)
        return channel_wait_for(channel, size + 1);
    channel->state = CHANNEL_OPEN;
    return TORCH_GREETING_SIZE;
}

static size_t run_one(struct channel *channel, const uint8_t *bytes, size_t size)
{
    const struct torch_limits limits = limits_of(channel->core->settings);
    size_t request_size;

    if (channel->state == CHANNEL_GREETING)
        return run_greeting(channel, bytes, size);
    if (torch_measure(&channel->scan, &limits, rdzv_mem(bytes, size), &request_size) != RDZV_OK)
        return channel_reject(channel);
    if (request_size > size)
        return channel_wait_for(channel, request_size);

    channel->scan = (struct torch_scan){0};
    run_request(channel, bytes, request_size);
    return channel->yielded ? 0 : request_size;
}

static void reject(struct link *link)
{
    channel_reject(channel_of(link));
}

const struct protocol torch_protocol = {
    .link_ops = {deliver, channel_close, reject, channel_yield},
    .has_torch_framing = true,
    .run_one = run_one,
};
