/* SPDX-License-Identifier: MIT */
/* libevent's bufferevents are not used: their poll before each write would add to every request. */
#include "relay/downstream.h"

#include <unistd.h>

#include "common/io.h"
#include "relay/events.h"

bool downstream_open(struct downstream *downstream, struct relay *relay, int fd,
                     event_callback_fn on_ready, void *context)
{
    downstream->fd = fd;
    downstream->readable = event_new(relay->base, fd, EV_READ | EV_PERSIST, on_ready, context);
    downstream->writable = event_new(relay->base, fd, EV_WRITE | EV_PERSIST, on_ready, context);
    LIST_INSERT_HEAD(&relay->downstreams, downstream, in_relay);
    return downstream->readable && downstream->writable;
}

void downstream_close(struct downstream *downstream)
{
    LIST_REMOVE(downstream, in_relay);
    event_release(downstream->readable);
    event_release(downstream->writable);
    close(downstream->fd);
}

size_t downstream_read(struct downstream *downstream, void *into, size_t capacity)
{
    ssize_t size = recv(downstream->fd, into, capacity, 0);

    downstream->has_ended |= size == 0 || (size < 0 && !rdzv_should_retry());
    return (size_t)MAX(size, 0);
}

void downstream_write(struct downstream *downstream, struct evbuffer *output)
{
    if (!downstream->is_broken && evbuffer_get_length(output) > 0 &&
        evbuffer_write(output, downstream->fd) < 0)
        downstream->is_broken = !rdzv_should_retry();
    if (downstream->is_broken)
        evbuffer_drain(output, SIZE_MAX);
}

static bool set_watching(struct event *event, bool is_wanted)
{
    if (is_wanted == (event_pending(event, EV_READ | EV_WRITE, NULL) != 0))
        return true;
    return (is_wanted ? event_add(event, NULL) : event_del(event)) == 0;
}

bool downstream_watch(struct downstream *downstream, bool wants_input, bool has_output)
{
    return set_watching(downstream->readable, wants_input && !downstream->has_ended) &&
           set_watching(downstream->writable, has_output);
}

void downstream_end_input(struct downstream *downstream)
{
    (void)shutdown(downstream->fd, SHUT_RDWR); /* It fails if the client has gone already. */
}

void downstreams_abandon(struct relay *relay)
{
    while (!LIST_EMPTY(&relay->downstreams))
        LIST_FIRST(&relay->downstreams)->abandon(LIST_FIRST(&relay->downstreams));
}
