/* SPDX-License-Identifier: MIT */
/* The upstream is always read. Credits, and not TCP, make the daemon wait for a slow client. */
#include "relay/mux.h"

#include <stdlib.h>

#include "relay/events.h"

enum {
    DATA_MAX = RDZV_RELAY_FRAME_MAX - RDZV_REQUEST_HEADER_SIZE - sizeof(uint32_t)
};

/* One copy serves every stream that the daemon sends it to. */
struct shared_reply {
    size_t references;
    struct rdzv_value bytes;
};

static struct mux *mux_of(struct upstream *upstream)
{
    return container_of(upstream, struct mux, upstream);
}

static void wake(struct stream *stream)
{
    event_active(stream->changed, 0, 0);
}

static void unstall(struct stream *stream)
{
    if (stream->is_stalled)
        TAILQ_REMOVE(&stream->mux->stalled, stream, in_list);
    stream->is_stalled = false;
}

static void set_state(struct stream *stream, enum stream_state state)
{
    struct mux *mux = stream->mux;

    unstall(stream);
    if (stream->state == STREAM_WAITING)
        TAILQ_REMOVE(&mux->waiting, stream, in_list);
    if (stream->state == STREAM_OPEN)
        table_remove(&mux->open, &stream->by_id);
    if (state == STREAM_WAITING)
        TAILQ_INSERT_TAIL(&mux->waiting, stream, in_list);
    else
        rdzv_buffer_free(&stream->hello);
    if (state == STREAM_OPEN)
        table_insert(&mux->open, &stream->by_id, rdzv_mix(stream->id));
    stream->state = state;
    wake(stream);
}

static void send_for(struct stream *stream, struct rdzv_wire_request frame, uint64_t delay_ms)
{
    frame.id = stream->id;
    stream->credit -= frame.value.size;
    upstream_send(&stream->mux->upstream, &frame, delay_ms);
}

static void open_stream(struct stream *stream)
{
    stream->id = ++stream->mux->last_id;
    stream->credit = RDZV_STREAM_WINDOW;
    stream->uncredited = 0;
    send_for(stream,
             (struct rdzv_wire_request){.op = RDZV_OP_STREAM_OPEN,
                                        .value = {stream->hello.data, stream->hello.size}},
             0);
    set_state(stream, STREAM_OPEN);
}

static void unref_shared(const void *bytes, size_t size, void *context)
{
    struct shared_reply *shared = context;

    (void)bytes, (void)size;
    if (shared && --shared->references == 0) {
        rdzv_value_free(&shared->bytes);
        free(shared);
    }
}

static void drop_shared(struct mux *mux)
{
    unref_shared(NULL, 0, mux->shared);
    mux->shared = NULL;
}

/* If memory is short, each stream that needs the reply breaks, and its client resumes. */
static void replace_shared(struct mux *mux)
{
    drop_shared(mux);
    mux->shared = malloc(sizeof(*mux->shared));
    if (mux->shared)
        *mux->shared = (struct shared_reply){1, rdzv_link_take_body(mux->upstream.link)};
}

static bool add_shared(struct stream *stream, struct shared_reply *shared)
{
    if (!shared || shared->bytes.size == 0 ||
        evbuffer_add_reference(stream->input, shared->bytes.data, shared->bytes.size, unref_shared,
                               shared) != 0)
        return false;
    shared->references++;
    stream->uncredited += shared->bytes.size;
    return true;
}

/* False if the stream cannot go on. */
static bool receive_for(struct stream *stream, const struct rdzv_wire_reply *frame)
{
    if (frame->kind == RDZV_REPLY_STREAM_CREDIT) {
        stream->credit += MIN((size_t)frame->number, RDZV_STREAM_WINDOW - stream->credit);
        return true;
    }
    if (stream->uncredited >= RDZV_STREAM_WINDOW)
        return false;
    if (frame->kind == RDZV_REPLY_STREAM_SHARED)
        return add_shared(stream, stream->mux->shared);
    stream->uncredited += frame->body.size;
    return evbuffer_add(stream->input, frame->body.data, frame->body.size) == 0;
}

static void on_frame(struct upstream *upstream, const struct rdzv_wire_reply *frame)
{
    struct mux *mux = mux_of(upstream);

    if (frame->kind == RDZV_REPLY_SHARE)
        replace_shared(mux);
    if (frame->kind == RDZV_REPLY_RELAY_MESSAGE && mux->on_message)
        mux->on_message(mux->message_context, frame->body, frame->status != RDZV_OK);
    if (frame->kind < RDZV_REPLY_STREAM_DATA || frame->kind > RDZV_REPLY_STREAM_SHARED)
        return;

    /* The hash is a bijection, so it alone identifies a stream. */
    struct table_link *link = table_first(&mux->open, rdzv_mix(frame->id));
    if (!link)
        return;

    struct stream *stream = container_of(link, struct stream, by_id);
    if (frame->kind == RDZV_REPLY_STREAM_CLOSE) {
        set_state(stream, STREAM_CLOSED);
    } else if (receive_for(stream, frame)) {
        wake(stream);
    } else {
        stream_end(stream);
        set_state(stream, STREAM_BROKEN);
    }
}

static void send_name(struct mux *mux)
{
    upstream_send(&mux->upstream,
                  &(struct rdzv_wire_request){.op = RDZV_OP_RELAY_NAME,
                                              .key = {mux->job.data, mux->job.size},
                                              .value = {mux->name.data, mux->name.size}},
                  0);
}

static bool is_wanted(struct upstream *upstream)
{
    const struct mux *mux = mux_of(upstream);

    return !TAILQ_EMPTY(&mux->waiting) || mux->on_message;
}

static void on_usable(struct upstream *upstream, bool is_new)
{
    struct mux *mux = mux_of(upstream);

    if (is_new && mux->on_message)
        send_name(mux);
    while (!TAILQ_EMPTY(&mux->waiting))
        open_stream(TAILQ_FIRST(&mux->waiting));
}

static void on_lost(struct upstream *upstream)
{
    struct mux *mux = mux_of(upstream);
    struct table_link *next;

    for (struct table_link *link = table_walk(&mux->open, NULL); link; link = next) {
        next = table_walk(&mux->open, link);
        set_state(container_of(link, struct stream, by_id), STREAM_BROKEN);
    }
    drop_shared(mux);
}

static void on_dial_failure(struct upstream *upstream)
{
    struct mux *mux = mux_of(upstream);

    while (!TAILQ_EMPTY(&mux->waiting))
        set_state(TAILQ_FIRST(&mux->waiting), STREAM_UNCONNECTED);
}

static void on_room(struct upstream *upstream)
{
    struct stream *stream;

    while ((stream = TAILQ_FIRST(&mux_of(upstream)->stalled))) {
        unstall(stream);
        wake(stream);
    }
}

enum rdzv_status mux_init(struct mux *mux, struct event_base *base,
                          const struct rdzv_client_config *config)
{
    static const struct upstream_handler handler = {is_wanted,       on_usable, on_lost,
                                                    on_dial_failure, on_frame,  on_room};

    *mux = (struct mux){0};
    TAILQ_INIT(&mux->waiting);
    TAILQ_INIT(&mux->stalled);
    return upstream_init(&mux->upstream, base, config, &handler);
}

void mux_finish(struct mux *mux)
{
    mux_drop_name(mux);
    drop_shared(mux);
    upstream_finish(&mux->upstream);
}

enum rdzv_status mux_take_name(struct mux *mux, const char *job, struct rdzv_bytes name,
                               mux_message_fn *on_message, void *context)
{
    mux_drop_name(mux);
    rdzv_buffer_append(&mux->job, job, strlen(job));
    rdzv_buffer_append(&mux->name, name.data, name.size);
    if (mux->job.failed || mux->name.failed)
        return rdzv_fail_nomem("the relay's name");
    mux->on_message = on_message;
    mux->message_context = context;
    send_name(mux);
    return RDZV_OK;
}

void mux_drop_name(struct mux *mux)
{
    rdzv_buffer_free(&mux->job);
    rdzv_buffer_free(&mux->name);
    if (mux->on_message)
        send_name(mux);
    mux->on_message = NULL;
}

void mux_send_message(struct mux *mux, struct rdzv_bytes recipient, struct rdzv_bytes message)
{
    const struct rdzv_wire_request frame = {
        .op = RDZV_OP_RELAY_MESSAGE, .key = recipient, .value = message};

    if (upstream_has_room(&mux->upstream))
        upstream_send(&mux->upstream, &frame, 0);
}

bool stream_init(struct stream *stream, struct mux *mux, event_callback_fn on_change, void *context)
{
    *stream = (struct stream){
        .mux = mux,
        .changed = event_new(mux->upstream.base, -1, 0, on_change, context),
        .input = evbuffer_new(),
    };
    return stream->changed && stream->input;
}

void stream_finish(struct stream *stream)
{
    if (stream->state == STREAM_OPEN)
        stream_end(stream);
    if (stream->state != STREAM_IDLE)
        set_state(stream, STREAM_IDLE);
    event_release(stream->changed);
    if (stream->input)
        evbuffer_free(stream->input);
}

void stream_connect(struct stream *stream, struct rdzv_buffer *hello)
{
    stream->hello = *hello;
    *hello = (struct rdzv_buffer){0};
    if (upstream_is_usable(&stream->mux->upstream))
        open_stream(stream);
    else
        set_state(stream, STREAM_WAITING);
}

size_t stream_room(struct stream *stream)
{
    if (stream->state != STREAM_OPEN || stream->is_stalled)
        return 0;
    if (upstream_has_room(&stream->mux->upstream))
        return MIN(stream->credit, DATA_MAX);
    stream->is_stalled = true;
    TAILQ_INSERT_TAIL(&stream->mux->stalled, stream, in_list);
    return 0;
}

void stream_write(struct stream *stream, struct rdzv_bytes bytes, uint64_t delay_ms)
{
    send_for(stream, (struct rdzv_wire_request){.op = RDZV_OP_STREAM_DATA, .value = bytes},
             delay_ms);
}

void stream_credit(struct stream *stream, size_t held)
{
    size_t consumed = stream->uncredited - MIN(held, stream->uncredited);

    if (stream->state != STREAM_OPEN || consumed < RDZV_STREAM_WINDOW / 2)
        return;
    stream->uncredited -= consumed;
    send_for(stream,
             (struct rdzv_wire_request){.op = RDZV_OP_STREAM_CREDIT, .number = (int64_t)consumed},
             0);
}

void stream_end(struct stream *stream)
{
    send_for(stream, (struct rdzv_wire_request){.op = RDZV_OP_STREAM_CLOSE}, 0);
}
