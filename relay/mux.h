/* SPDX-License-Identifier: MIT */
/*
 * Multiplexes streams of bytes over the upstream, one for each of the relay's clients, with
 * credit-based flow control. The mux never calls a stream's owner: it activates the owner's event,
 * and the owner looks at the stream.
 */
#pragma once

#include <event2/buffer.h>

#include "common/table.h"
#include "relay/upstream.h"

enum stream_state {
    STREAM_IDLE,
    STREAM_WAITING, /* For a usable upstream. */
    STREAM_OPEN,
    /* After each of these the owner may connect again. */
    STREAM_CLOSED,      /* By the daemon. */
    STREAM_BROKEN,      /* The upstream was lost. */
    STREAM_UNCONNECTED, /* The upstream could not be dialled: see its failure. */
};

struct stream {
    struct mux *mux;
    enum stream_state state;
    struct event *changed;  /* Activated by a new state, input or room. */
    struct evbuffer *input; /* From the daemon. The owner drains it, and calls stream_credit(). */

    uint64_t id;
    struct table_link by_id;
    struct rdzv_buffer hello;
    size_t credit;     /* What may still be sent. */
    size_t uncredited; /* What has been received, and not given back as credit. */
    bool is_stalled;   /* It waits for room in the upstream. */
    TAILQ_ENTRY(stream) in_list;
};

/** Receives another relay's message or, if @p has_bounced, one of ours that had no recipient. */
typedef void mux_message_fn(void *context, struct rdzv_bytes message, bool has_bounced);

struct mux {
    struct upstream upstream;
    struct table open;
    TAILQ_HEAD(, stream) waiting, stalled;
    uint64_t last_id;
    struct shared_reply *shared; /* The daemon's last SHARE; or NULL. */

    struct rdzv_buffer job, name; /* Under which other relays reach this one; or empty. */
    mux_message_fn *on_message;
    void *message_context;
};

/** Borrows @p config. Call mux_finish() whatever the result, once every stream has finished. */
enum rdzv_status mux_init(struct mux *mux, struct event_base *base,
                          const struct rdzv_client_config *config);
void mux_finish(struct mux *mux);

/** Receive the messages that the relays of @p job send to @p name. This replaces any other name. */
enum rdzv_status mux_take_name(struct mux *mux, const char *job, struct rdzv_bytes name,
                               mux_message_fn *on_message, void *context);
void mux_drop_name(struct mux *mux);

/** Send a datagram, which may be lost, to another relay of the job in which this one has a name. */
void mux_send_message(struct mux *mux, struct rdzv_bytes recipient, struct rdzv_bytes message);

/** False if out of memory. Call stream_finish() whatever the result. */
bool stream_init(struct stream *stream, struct mux *mux, event_callback_fn on_change,
                 void *context);
void stream_finish(struct stream *stream);

/** Open the stream as soon as possible. Takes over @p hello, which holds a whole HELLO. */
void stream_connect(struct stream *stream, struct rdzv_buffer *hello);

/** How many bytes one stream_write() may send now. After 0, the stream's event announces room. */
size_t stream_room(struct stream *stream);

/** @param delay_ms How long the bytes may wait for those of other streams. */
void stream_write(struct stream *stream, struct rdzv_bytes bytes, uint64_t delay_ms);

/** Let the daemon replace all that it has sent, except for @p held bytes. */
void stream_credit(struct stream *stream, size_t held);

/** Send the end of an open stream. The daemon closes it once it has run all that was written. */
void stream_end(struct stream *stream);
