/* SPDX-License-Identifier: MIT */
/* Zero-copy input: requests run in the caller's buffer. Only what cannot run yet is copied. */
#include "daemon/proto/channel.h"

#include "common/error.h"
#include "daemon/commands/attach.h"
#include "daemon/core/early_lookup.h"
#include "daemon/proto/partial_request.h"

enum {
    /* A client that does not read can queue this much output, plus one reply. */
    OUTPUT_HIGH_WATER = 1024 * 1024,
    /* The quota never refuses a buffer of this size: requests that free memory must get in. */
    QUOTA_EXEMPT_SIZE = 64 * 1024,
};

void channel_init(struct channel *channel, struct core *core, const struct protocol *protocol,
                  const struct channel_owner *owner)
{
    *channel = (struct channel){
        .link.ops = &protocol->link_ops,
        .protocol = protocol,
        .owner = owner,
        .core = core,
    };
}

static void drop_input(struct channel *channel)
{
    blob_unref(channel->input);
    channel->input = NULL;
}

void channel_finish(struct channel *channel, bool closed_by_peer)
{
    channel->state = CHANNEL_CLOSING;
    core_detach(&channel->link, closed_by_peer);
    drop_input(channel);
    output_clear(&channel->output);
}

bool channel_is_backed_up(const struct channel *channel)
{
    return channel->output.pending >= OUTPUT_HIGH_WATER;
}

/* Replies are never refused, so enough slow readers could otherwise use up all memory. */
void channel_check_backlog(struct channel *channel)
{
    struct account *account = channel_account(channel);
    size_t held_back = channel_is_backed_up(channel) ? blob_bytes(channel->input).size : 0;

    if (channel->state == CHANNEL_CLOSING ||
        channel->output.allocated + held_back <= QUOTA_EXEMPT_SIZE ||
        !account_is_overdrawn(account))
        return;
    account_admit(account, channel->output.pending);
    rdzv_set_errmsg("it does not read its replies, and %s", rdzv_errmsg());
    channel_reject(channel);
}

bool channel_yield(struct link *link)
{
    struct channel *channel = channel_of(link);

    channel->yielded = channel->owner->turn_is_over && channel->owner->turn_is_over(channel);
    return channel->yielded;
}

/* Returns the number of bytes consumed. */
static size_t run_requests(struct channel *channel, const uint8_t *bytes, size_t size)
{
    size_t done = 0;

    while (done < size && channel->state != CHANNEL_CLOSING && !channel->yielded) {
        size_t step = MIN(channel->to_discard, size - done);

        if (step > 0) {
            channel->to_discard -= step;
        } else if (size - done < channel->expected || channel_is_backed_up(channel) ||
                   (done > 0 && channel_yield(&channel->link))) {
            break;
        } else {
            channel->expected = 0;
            step = channel->protocol->run_one(channel, bytes + done, size - done);
        }
        done += step;
        if (step > 0)
            channel->lacks_memory = false;
        if (step > 0 && channel->link.client)
            early_lookup_end(channel->link.client);
    }
    return done;
}

/* The buffer is left out of the quota meanwhile, or a value would count twice when stored. */
static size_t run_buffered_requests(struct channel *channel)
{
    struct blob *input = channel->input;

    account_uncharge(input);

    size_t done = run_requests(channel, input->data, input->size);
    account_recharge(input);
    return done;
}

/* Replaces the input buffer with one that holds @p held followed by @p more. */
static void buffer_input(struct channel *channel, struct rdzv_bytes held, struct rdzv_bytes more)
{
    /* Grow geometrically, since a request of unknown size would otherwise be copied O(N) times. */
    size_t size = held.size + more.size;
    size_t capacity = MAX(channel->expected, size + (more.size > 0 ? held.size / 2 : 0));
    struct blob *input = blob_new(channel_account(channel), capacity);

    /* Keep only what has arrived. The protocol's next channel_expect() refuses the request. */
    if (!input && capacity > size) {
        input = blob_new(channel_account(channel), size);
        channel->lacks_memory = true;
        channel->expected = 0;
    }
    if (input) {
        blob_append(input, held.data, held.size);
        blob_append(input, more.data, more.size);
    } else {
        rdzv_set_errmsg("out of memory for a request of %zu bytes", capacity);
        channel_reject(channel);
    }
    drop_input(channel);
    channel->input = input;
}

void channel_feed(struct channel *channel, const uint8_t *bytes, size_t size)
{
    struct rdzv_bytes all = {bytes, size};

    /* A yielded channel counts as alive, since its heartbeats are not read during a backlog. */
    if (size > 0 || channel->yielded)
        core_heard(&channel->link);
    channel->yielded = false;
    if (channel->input) {
        if (blob_capacity(channel->input) - channel->input->size >= size)
            blob_append(channel->input, bytes, size);
        else
            buffer_input(channel, blob_bytes(channel->input), all);
        all = blob_bytes(channel->input);
    }

    size_t done =
        channel->input ? run_buffered_requests(channel) : run_requests(channel, bytes, size);
    if (done == all.size || channel->state == CHANNEL_CLOSING)
        drop_input(channel);
    else if (done > 0 || !channel->input)
        buffer_input(channel, rdzv_mem((const uint8_t *)all.data + done, all.size - done),
                     rdzv_str(""));
    if (channel->link.client && channel->input && channel->input->size < channel->expected)
        partial_request_scan(channel->link.client, channel->protocol->has_torch_framing,
                             blob_bytes(channel->input));
}

void channel_flush_soon(struct channel *channel)
{
    if (channel->output.failed && channel->state != CHANNEL_CLOSING) {
        rdzv_set_errmsg("out of memory for a reply");
        channel_reject(channel);
    }
    if (channel->output.pending > 0)
        channel->owner->wake(channel);
}

void channel_send_frame(struct channel *channel, const struct rdzv_wire_reply *reply)
{
    uint8_t header[RDZV_REPLY_HEADER_SIZE];

    rdzv_wire_reply_encode_header(header, reply);
    output_bytes(&channel->output, channel_account(channel), header, sizeof(header));
    output_bytes(&channel->output, channel_account(channel), reply->body.data, reply->body.size);
    channel_flush_soon(channel);
}

enum rdzv_status channel_admit(const struct channel *channel, size_t size)
{
    return size > QUOTA_EXEMPT_SIZE ? account_admit(channel_account(channel), size) : RDZV_OK;
}

enum rdzv_status channel_expect(struct channel *channel, size_t size)
{
    size_t held = channel->input ? blob_capacity(channel->input) : 0;
    enum rdzv_status status = RDZV_OK;

    if (channel->lacks_memory)
        status = rdzv_fail(RDZV_ERR_NOMEM,
                           "the daemon is out of memory for a request of %zu bytes: free "
                           "something, or give the daemon more",
                           size);
    else if (size > MAX(held, QUOTA_EXEMPT_SIZE))
        status = account_admit(channel_account(channel), size);
    if (status == RDZV_OK)
        channel->expected = size;
    return status;
}

size_t channel_wait_for(struct channel *channel, size_t size)
{
    return channel_expect(channel, size) == RDZV_OK ? 0 : channel_reject(channel);
}

size_t channel_reject(struct channel *channel)
{
    channel->owner->log_drop(channel, rdzv_errmsg());
    channel_close(&channel->link);
    return 0;
}

void channel_close(struct link *link)
{
    struct channel *channel = channel_of(link);

    channel->state = CHANNEL_CLOSING;
    channel->owner->wake(channel);
}
