/* SPDX-License-Identifier: MIT */
/* Decodes frames into calls of the core, and encodes the core's replies as frames. */
#include "daemon/proto/native.h"

#include "common/error.h"
#include "common/relay.h"
#include "common/text.h"
#include "common/tls.h"
#include "daemon/commands/attach.h"
#include "daemon/commands/dispatch.h"
#include "daemon/core/client.h"
#include "daemon/proto/torch.h"

static void deliver_frame(struct link *link, const struct reply *reply)
{
    struct channel *channel = channel_of(link);
    struct account *account = channel_account(channel);
    uint8_t header[RDZV_REPLY_HEADER_SIZE];
    struct rdzv_bytes body = blob_bytes(reply->body);
    bool omits_fields = reply->status != RDZV_OK && channel->version == 1;
    size_t body_size = omits_fields ? rdzv_failure_message(body).size : body.size;

    for (uint32_t i = 0; i < reply->value_count; i++)
        body_size += sizeof(uint32_t) + blob_bytes(reply->values[i]).size;
    rdzv_wire_reply_encode_header(header, &(struct rdzv_wire_reply){
                                              .kind = reply->kind,
                                              .status = reply->status,
                                              .id = reply->id,
                                              .serial = reply->serial,
                                              .number = reply->number,
                                              .body.size = body_size,
                                          });
    output_bytes(&channel->output, account, header, sizeof(header));
    if (omits_fields)
        output_bytes(&channel->output, account, body.data, body_size);
    else
        output_blob(&channel->output, account, reply->body);
    for (uint32_t i = 0; i < reply->value_count; i++)
        output_value(&channel->output, account, reply->values[i], sizeof(uint32_t));
    channel_flush_soon(channel);
}

static void deliver(struct link *link, const struct reply *reply)
{
    if (link->client && link->client->has_torch_keys && reply->id != 0)
        torch_deliver(link, reply);
    else
        deliver_frame(link, reply);
}

static void greet(struct channel *channel, uint16_t highest_version)
{
    uint8_t greeting[RDZV_GREETING_SIZE];

    channel->version = MIN(highest_version, RDZV_PROTOCOL_VERSION);
    rdzv_greeting_encode(greeting, RDZV_DAEMON_MAGIC, channel->version);
    output_bytes(&channel->output, channel_account(channel), greeting, sizeof(greeting));
}

static size_t run_greeting(struct channel *channel, const uint8_t *bytes, size_t size)
{
    if (bytes[0] == RDZV_TLS_FIRST_BYTE && !channel->core->has_credentials) {
        greet(channel, RDZV_PROTOCOL_VERSION); /* A plain reply shows the client what is wrong. */
        rdzv_set_errmsg("it began TLS, as a client with a token does, but key-file is not set");
        return channel_reject(channel);
    }
    if (memcmp(bytes, TORCH_GREETING, MIN(size, TORCH_GREETING_SIZE)) == 0) {
        if (size < TORCH_GREETING_SIZE)
            return channel_wait_for(channel, size + 1);
        rdzv_set_errmsg("it is a PyTorch client, and this port is for rdzv's own: give its job a "
                        "port with `store-cli job create NAME --torch`, or use `rdzv-run --torch`");
        return channel_reject(channel);
    }
    if (memcmp(bytes, RDZV_CLIENT_MAGIC, MIN(size, RDZV_MAGIC_SIZE)) != 0) {
        rdzv_set_errmsg("not an rdzv client: it began with \"%s\"",
                        RDZV_ESCAPED(rdzv_mem(bytes, MIN(size, 16))));
        return channel_reject(channel);
    }
    if (size < RDZV_GREETING_SIZE)
        return channel_wait_for(channel, size + 1);
    if (rdzv_load_u16(bytes + RDZV_MAGIC_SIZE) == 0) {
        rdzv_set_errmsg("it asked for protocol version 0, which does not exist");
        return channel_reject(channel);
    }

    greet(channel, rdzv_load_u16(bytes + RDZV_MAGIC_SIZE));
    channel->state = CHANNEL_HELLO;
    channel_flush_soon(channel);
    return RDZV_GREETING_SIZE;
}

static void run_hello(struct channel *channel, const uint8_t *frame, size_t size)
{
    struct rdzv_wire_request request;
    enum rdzv_status status = rdzv_wire_request_decode(frame, size, &request);

    if (status == RDZV_OK && request.op != RDZV_OP_HELLO)
        status = rdzv_fail(RDZV_ERR_INVALID, "the first request must be hello, not %s",
                           rdzv_op_name(request.op));
    if (status == RDZV_OK && (request.flags & RDZV_FLAG_TORCH) && request.id != 0)
        status = rdzv_fail(RDZV_ERR_INVALID, "the ID of a hello must be 0");
    if (status == RDZV_OK && (request.flags & RDZV_FLAG_RELAY) &&
        (!channel->may_be_relay || request.hello.job.size > 0))
        status = rdzv_fail(RDZV_ERR_INVALID,
                           "a relay's hello must name no job, and come through no other relay");
    if (status == RDZV_OK) {
        channel->is_relay = request.flags & RDZV_FLAG_RELAY;
        channel->state = CHANNEL_OPEN;
        status = core_attach(channel->core, &channel->link, &request);
    }
    if (status != RDZV_OK) {
        core_refuse(channel->core, &channel->link, request.id, status);
        channel_reject(channel);
    }
}

static void run_request(struct channel *channel, const uint8_t *frame, size_t size)
{
    struct rdzv_wire_request request;
    enum rdzv_status status = rdzv_wire_request_decode(frame, size, &request);
    bool is_torch = channel->link.client->has_torch_keys;

    if (status != RDZV_OK) {
        core_refuse(channel->core, &channel->link, request.id, status);
    } else if (request.op == RDZV_OP_HELLO) {
        rdzv_set_errmsg("it said hello twice");
        channel_reject(channel);
    } else if (is_torch && request.op == RDZV_OP_TORCH) {
        torch_run_frame(channel, &request);
    } else if (is_torch ? request.op != RDZV_OP_HEARTBEAT && request.op != RDZV_OP_BYE
                        : !command_exists(request.op)) {
        rdzv_set_errmsg("%s is not a request that this kind of client may send",
                        rdzv_op_name(request.op));
        core_refuse(channel->core, &channel->link, request.id, RDZV_ERR_UNSUPPORTED);
    } else {
        core_apply(&channel->link, &request);
    }
}

/* A relay is dropped, not refused: a stream must not go on after a gap. */
static size_t run_relay_frame(struct channel *channel, const uint8_t *frame, size_t frame_size,
                              size_t received)
{
    struct rdzv_wire_request request;

    if (received < frame_size)
        return channel_wait_for(channel, frame_size);
    if (rdzv_wire_request_decode(frame, frame_size, &request) != RDZV_OK)
        return channel_reject(channel);
    if (request.op >= RDZV_OP_STREAM_OPEN && request.op <= RDZV_OP_RELAY_MESSAGE) {
        channel->owner->run_for_relay(channel, &request);
    } else if (request.op == RDZV_OP_HEARTBEAT || request.op == RDZV_OP_BYE) {
        core_apply(&channel->link, &request);
    } else {
        rdzv_set_errmsg("it is a relay, and sent %s outside a stream", rdzv_op_name(request.op));
        return channel_reject(channel);
    }
    return frame_size;
}

/* Returns whether the whole frame has arrived. One over a limit is refused from its header. */
static bool admit_frame(struct channel *channel, const uint8_t *frame, size_t frame_size,
                        size_t received)
{
    struct rdzv_wire_request header;
    enum rdzv_status status = check_limit("the request's size", frame_size, "max-message",
                                          channel->core->settings->max_message);

    if (status == RDZV_OK && received < frame_size)
        status = channel_expect(channel, frame_size);
    if (status == RDZV_OK)
        return received >= frame_size;

    rdzv_wire_request_decode_header(frame, &header);
    core_refuse(channel->core, &channel->link, header.id, status);
    channel->to_discard = frame_size;
    return false;
}

static size_t run_one(struct channel *channel, const uint8_t *bytes, size_t size)
{
    if (channel->state == CHANNEL_GREETING)
        return run_greeting(channel, bytes, size);
    if (size < sizeof(uint32_t))
        return channel_wait_for(channel, sizeof(uint32_t));

    size_t frame_size = rdzv_load_u32(bytes);
    bool is_hello = channel->state == CHANNEL_HELLO;
    if (frame_size < RDZV_REQUEST_HEADER_SIZE || (is_hello && frame_size > RDZV_HELLO_MAX) ||
        (channel->is_relay && frame_size > RDZV_RELAY_FRAME_MAX)) {
        rdzv_set_errmsg("it sent a %s of the impossible size %zu", is_hello ? "hello" : "frame",
                        frame_size);
        return channel_reject(channel);
    }
    if (channel->is_relay)
        return run_relay_frame(channel, bytes, frame_size, size);
    if (size < RDZV_REQUEST_HEADER_SIZE)
        return channel_wait_for(channel, RDZV_REQUEST_HEADER_SIZE);
    if (!admit_frame(channel, bytes, frame_size, size))
        return 0;

    if (is_hello)
        run_hello(channel, bytes, frame_size);
    else
        run_request(channel, bytes, frame_size);
    return channel->yielded ? 0 : frame_size;
}

const struct protocol native_protocol = {
    .link_ops = {deliver, channel_close, torch_reject, channel_yield},
    .run_one = run_one,
};
