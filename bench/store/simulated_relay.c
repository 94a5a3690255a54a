/* SPDX-License-Identifier: MIT */
/*
 * The ranks take no time, so all that they send after one read leaves in one write. A real relay
 * batches only the requests that have come when it wakes.
 */
#include "bench/store/simulated_relay.h"

#include <err.h>
#include <inttypes.h>

#include "bench/store/scripts.h"
#include "common/text.h"

void simulated_relay_start(struct simulated_relay *relay, const struct plan *plan,
                           struct player *ranks, uint32_t rank_count)
{
    *relay = (struct simulated_relay){
        .ranks = ranks,
        .rank_count = rank_count,
        .own.index = plan->clients + ranks->index, /* The index makes a client's ID unique. */
        .hello = {.script = native_relay_hello, .plan = plan},
    };
    player_start(&relay->own, &relay->hello);
}

void simulated_relay_greet_again(struct simulated_relay *relay)
{
    relay->own.request.size = 0;
    player_start(&relay->own, &relay->hello);
}

static void deliver(struct simulated_relay *relay, struct game *game, uint64_t id,
                    struct rdzv_bytes bytes)
{
    if (id == 0 || id > relay->rank_count)
        errx(1, "a relay got bytes for stream %" PRIu64 ", which it has not opened", id);

    uint32_t *uncredited = &relay->uncredited[id - 1];
    player_receive(&relay->ranks[id - 1], game, bytes);
    *uncredited += (uint32_t)bytes.size;
    if (*uncredited < RDZV_STREAM_WINDOW / 2)
        return;
    rdzv_wire_request_encode(
        &relay->own.request,
        &(struct rdzv_wire_request){.op = RDZV_OP_STREAM_CREDIT, .id = id, .number = *uncredited});
    *uncredited = 0;
}

static void take_frame(struct simulated_relay *relay, struct game *game,
                       const struct rdzv_wire_reply *frame)
{
    switch (frame->kind) {
    case RDZV_REPLY_STREAM_DATA:
        deliver(relay, game, frame->id, frame->body);
        break;
    case RDZV_REPLY_STREAM_SHARED:
        deliver(relay, game, frame->id, rdzv_mem(relay->shared.data, relay->shared.size));
        break;
    case RDZV_REPLY_SHARE:
        relay->shared.size = 0;
        rdzv_buffer_append(&relay->shared, frame->body.data, frame->body.size);
        break;
    default:
        errx(1, "a relay got a frame of kind %u for stream %" PRIu64 ": \"%s\"", frame->kind,
             frame->id, RDZV_ESCAPED(frame->body));
    }
}

void simulated_relay_receive(struct simulated_relay *relay, struct game *game,
                             struct rdzv_bytes bytes)
{
    struct rdzv_buffer *input = &relay->input;
    struct rdzv_wire_reply frame;
    size_t done = 0;

    if (!relay->hello.finished) {
        player_receive(&relay->own, &relay->hello, bytes);
        return;
    }
    rdzv_buffer_append(input, bytes.data, bytes.size);
    while (input->size - done >= RDZV_REPLY_HEADER_SIZE) {
        size_t size = rdzv_load_u32(input->data + done);

        if (size < RDZV_REPLY_HEADER_SIZE)
            errx(1, "a relay got a frame of %zu bytes", size);
        if (size > input->size - done)
            break;
        rdzv_wire_reply_decode(input->data + done, size, &frame);
        take_frame(relay, game, &frame);
        done += size;
    }
    rdzv_buffer_consume(input, done);
}

struct rdzv_buffer *simulated_relay_output(struct simulated_relay *relay)
{
    for (uint32_t i = 0; relay->hello.finished && i < relay->rank_count; i++) {
        struct rdzv_buffer *request = &relay->ranks[i].request;
        const struct rdzv_wire_request frame = {
            .op = relay->is_open[i] ? RDZV_OP_STREAM_DATA : RDZV_OP_STREAM_OPEN,
            .id = i + 1,
            .value = {request->data, request->size},
        };

        if (request->size > 0)
            rdzv_wire_request_encode(&relay->own.request, &frame);
        request->size = 0;
        relay->is_open[i] = true;
    }
    if (relay->own.request.failed || relay->input.failed || relay->shared.failed)
        errx(1, "out of memory");
    return &relay->own.request;
}
