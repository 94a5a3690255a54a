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

static bool has_session(const struct channel *channel)
{
    return !channel->protocol->has_torch_framing;
}

/* In a session an answer is a frame's body. The header is filled in once the size is known. */
struct answer {
    uint8_t *header; /* NULL without a session. */
    size_t pending_before;
};

static struct answer begin_answer(struct channel *channel)
{
    static const uint8_t blank[RDZV_REPLY_HEADER_SIZE];
    struct output *output = &channel->output;
    uint8_t *header = has_session(channel)
                          ? output_bytes(output, channel_account(channel), blank, sizeof(blank))
                          : NULL;

    return (struct answer){header, output->pending};
}

static void end_answer(struct channel *channel, struct answer answer, uint64_t id, uint64_t serial)
{
    const struct rdzv_wire_reply reply = {
        .id = id, .serial = serial, .body.size = channel->output.pending - answer.pending_before};

    if (answer.header)
        rdzv_wire_reply_encode_header(answer.header, &reply);
    channel_flush_soon(channel);
}

/* A relay is told the reason, and must not resume the session. */
void torch_reject(struct link *link)
{
    struct channel *channel = channel_of(link);

    if (has_session(channel) && channel->state != CHANNEL_CLOSING) {
        link->client->is_rejected = true;
        channel_send_frame(channel, &(struct rdzv_wire_reply){.kind = RDZV_REPLY_EXPELLED,
                                                              .status = RDZV_ERR_INVALID,
                                                              .body = rdzv_str(rdzv_errmsg())});
    }
    channel_reject(channel);
}

static void send_result(struct channel *channel, const struct reply *reply, bool found)
{
    switch (torch_opcode_of(reply->id)) {
    case TORCH_COMPARE_SET:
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
        /* Only a barrier's answer is saved, and that may say no more than that it has counted. */
        if (reply->serial == 0 || reply->number)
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

void torch_deliver(struct link *link, const struct reply *reply)
{
    struct channel *channel = channel_of(link);
    struct rdzv_bytes message = blob_bytes(reply->body);

    if (channel->state == CHANNEL_CLOSING)
        return;
    if (reply->status != RDZV_OK && reply->status != RDZV_ERR_NOT_FOUND) {
        rdzv_set_errmsg("%.*s", (int)message.size, (const char *)message.data);
        torch_reject(link);
    } else if (torch_opcode_of(reply->id) < TORCH_OPCODES) {
        struct answer answer = begin_answer(channel);

        send_result(channel, reply, reply->status == RDZV_OK);
        end_answer(channel, answer, reply->id, reply->serial);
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

static enum rdzv_status admit_local(struct channel *channel, unsigned opcode)
{
    if (opcode == TORCH_VALIDATE)
        return rdzv_fail(RDZV_ERR_INVALID, "it sent PyTorch's greeting twice");
    return opcode == TORCH_LIST_KEYS ? admit_key_list(channel, channel->link.client->job->keys)
                                     : RDZV_OK;
}

/* Answers the requests for which the core has no command. */
static void run_locally(struct channel *channel, const struct rdzv_wire_request *request)
{
    struct client *client = channel->link.client;
    unsigned opcode = torch_opcode_of(request->id);

    channel->core->counters.requests++;
    if (admit_local(channel, opcode) != RDZV_OK) {
        torch_reject(&channel->link);
        return;
    }

    struct answer answer = begin_answer(channel);
    switch (opcode) {
    case TORCH_PING:
        /* PyTorch sends its pid as the nonce. A session's is in its hello. */
        if (client->pid == 0 && client->is_sessionless)
            client->pid = rdzv_load_u32(request->value.data);
        send_bytes(channel, request->value.data, request->value.size);
        break;
    case TORCH_NUM_KEYS:
        send_number(channel, client->job->keys->value_count);
        break;
    case TORCH_LIST_KEYS:
        send_key_list(channel, client->job->keys);
        break;
    default:
        client_drop_torch_wait(client);
        send_byte(channel, TORCH_CANCELLED_BYTE);
    }
    end_answer(channel, answer, request->id, 0);
}

/* @p frame is the TORCH request that has carried @p bytes, or NULL. */
static void run_request(struct channel *channel, struct rdzv_bytes bytes,
                        const struct rdzv_wire_request *frame)
{
    struct client *client = channel->link.client;
    struct rdzv_buffer items = {0};
    struct rdzv_wire_request request;

    torch_decode(bytes.data, bytes.size, &request, &items);
    if (request.id == TORCH_WAIT || request.id == TORCH_BARRIER)
        client_drop_torch_wait(client);
    if (request.id == TORCH_BARRIER) {
        request.op = COMMAND_TORCH_BARRIER;
        request.flags = frame ? frame->flags : 0;
    }
    if (frame) {
        request.id = frame->id;
        request.ack = frame->ack;
    }

    if (items.failed) {
        rdzv_set_errmsg("out of memory for a list of keys");
        torch_reject(&channel->link);
    } else if (request.op == 0) {
        run_locally(channel, &request);
    } else if (torch_rules_admit(client, &request)) {
        core_apply(&channel->link, &request);
    } else if (!channel->yielded && channel->state != CHANNEL_CLOSING) {
        end_answer(channel, begin_answer(channel), request.id, 0); /* A write that is skipped. */
    }
    rdzv_buffer_free(&items);
}

static enum rdzv_status check_frame(const struct channel *channel,
                                    const struct rdzv_wire_request *frame)
{
    const struct torch_limits limits = torch_limits_of(channel->core->settings);
    size_t size = 0;
    enum rdzv_status status =
        frame->value.size > 0 ? torch_measure(&(struct torch_scan){0}, &limits, frame->value, &size)
                              : RDZV_OK;

    if (status == RDZV_OK &&
        (size == 0 || size != frame->value.size || frame->id >> TORCH_OPCODE_BITS == 0 ||
         torch_opcode_of(frame->id) != *(const uint8_t *)frame->value.data))
        return rdzv_fail(RDZV_ERR_INVALID,
                         "its frame is not one whole request, with the opcode in its ID");
    return status;
}

void torch_run_frame(struct channel *channel, const struct rdzv_wire_request *frame)
{
    if (check_frame(channel, frame) == RDZV_OK)
        run_request(channel, frame->value, frame);
    else
        torch_reject(&channel->link);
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
    const struct torch_limits limits = torch_limits_of(channel->core->settings);
    size_t request_size;

    if (channel->state == CHANNEL_GREETING)
        return run_greeting(channel, bytes, size);
    if (torch_measure(&channel->scan, &limits, rdzv_mem(bytes, size), &request_size) != RDZV_OK)
        return channel_reject(channel);
    if (request_size > size)
        return channel_wait_for(channel, request_size);

    channel->scan = (struct torch_scan){0};
    run_request(channel, rdzv_mem(bytes, request_size), NULL);
    return channel->yielded ? 0 : request_size;
}

const struct protocol torch_protocol = {
    .link_ops = {torch_deliver, channel_close, torch_reject, channel_yield},
    .has_torch_framing = true,
    .run_one = run_one,
};
