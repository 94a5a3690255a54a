/* SPDX-License-Identifier: MIT */
/* A client's non-blocking socket. An error is no event of its own: it shows as the end of input. */
#pragma once

#include "relay/relay.h"

struct downstream {
    LIST_ENTRY(downstream) in_relay;
    int fd;
    struct event *readable, *writable;
    bool has_ended; /* There is no more input. */
    bool is_broken; /* Output is discarded. What the client has written can still be read. */
    /** Free whatever contains this, with downstream_close(). */
    void (*abandon)(struct downstream *downstream);
};

/** Takes over @p fd. False if out of memory. Call downstream_close() whatever the result. */
bool downstream_open(struct downstream *downstream, struct relay *relay, int fd,
                     event_callback_fn on_ready, void *context);
void downstream_close(struct downstream *downstream);

/** Returns how many bytes were read, which may be none. */
size_t downstream_read(struct downstream *downstream, void *into, size_t capacity);

/** Write and drain what fits of @p output. */
void downstream_write(struct downstream *downstream, struct evbuffer *output);

/** Choose the events for on_ready. False if out of memory. */
bool downstream_watch(struct downstream *downstream, bool wants_input, bool has_output);

/** Hang up on the client. What it has already written is still read. */
void downstream_end_input(struct downstream *downstream);

void downstreams_abandon(struct relay *relay);
