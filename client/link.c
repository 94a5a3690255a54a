/* SPDX-License-Identifier: MIT */
/* Framing over a non-blocking stream, with short reads and writes. Lengths are not trusted. */
#include "client/link.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/text.h"

enum {
    SHORT_REPLY_MAX = 1 << 20, /* Bounds a welcome, an event and an error message. */
    BODY_STEP = 64 << 20,      /* The most that a reply's header alone makes us allocate. */
    FOREIGN_BYTES_SHOWN = 32,
    QUIET_MS = 1000,
};

enum rdzv_status rdzv_link_open(const struct rdzv_sockaddr *address,
                                const struct rdzv_security *security,
                                const struct rdzv_wire_request *first, struct rdzv_link **out)
{
    uint8_t greeting[RDZV_GREETING_SIZE];
    struct rdzv_link *link = calloc(1, sizeof(*link));

    if (!link)
        return rdzv_fail_nomem("a connection");

    enum rdzv_status status = rdzv_transport_open(&link->transport, address, security);
    if (status != RDZV_OK) {
        rdzv_link_close(link);
        return status;
    }
    rdzv_greeting_encode(greeting, RDZV_CLIENT_MAGIC, RDZV_PROTOCOL_VERSION);
    rdzv_buffer_append(&link->output, greeting, sizeof(greeting));
    rdzv_link_queue(link, first);
    *out = link;
    return RDZV_OK;
}

void rdzv_link_close(struct rdzv_link *link)
{
    if (!link)
        return;
    rdzv_transport_close(&link->transport);
    rdzv_buffer_free(&link->output);
    rdzv_buffer_free(&link->body);
    free(link);
}

enum rdzv_status rdzv_link_fail_overdue(const struct rdzv_link *link)
{
    return rdzv_fail(RDZV_ERR_UNREACHABLE, "%s",
                     link->transport.connected ? "it accepts connections, but does not answer"
                                               : "the connection timed out");
}

/*
 * A heartbeat must have gone unanswered too, since silence proves nothing if we asked nothing,
 * perhaps because this process was stopped.
 */
uint64_t rdzv_link_silent_at(const struct rdzv_link *link, uint64_t peer_timeout_ms)
{
    return MAX(rdzv_after(link->heard_at, peer_timeout_ms / 3),
               rdzv_after(link->asked_at, peer_timeout_ms / 6));
}

uint64_t rdzv_link_quiet_at(const struct rdzv_link *link, uint64_t peer_timeout_ms)
{
    return MIN(rdzv_after(link->asked_at, QUIET_MS), rdzv_link_silent_at(link, peer_timeout_ms));
}

struct pollfd rdzv_link_interest(const struct rdzv_link *link)
{
    if (!link)
        return (struct pollfd){.fd = -1};
    return rdzv_transport_interest(&link->transport, link->frame || link->output.size > 0);
}

void rdzv_link_queue(struct rdzv_link *link, const struct rdzv_wire_request *request)
{
    rdzv_wire_request_encode(&link->output, request);
}

void rdzv_link_attach_frame(struct rdzv_link *link, const struct rdzv_buffer *frame)
{
    link->frame = frame;
    link->frame_sent = 0;
}

void rdzv_link_detach_frame(struct rdzv_link *link, const struct rdzv_buffer *frame)
{
    if (link->frame != frame)
        return;

    struct rdzv_buffer rest = {.failed = link->output.failed};
    rdzv_buffer_append(&rest, frame->data + link->frame_sent, frame->size - link->frame_sent);
    rdzv_buffer_append(&rest, link->output.data, link->output.size);
    rdzv_buffer_free(&link->output);
    link->output = rest;
    link->frame = NULL;
}

static void mark_alive(struct rdzv_link *link, uint64_t now)
{
    link->heard_at = now;
    link->asked_at = RDZV_NEVER;
}

static size_t write_some(struct rdzv_link *link, const uint8_t *bytes, size_t size, uint64_t now)
{
    size_t written = rdzv_transport_write(&link->transport, bytes, size);

    if (written > 0)
        link->sent_at = now;
    return written;
}

static void flush_frame(struct rdzv_link *link, uint64_t now)
{
    size_t before = link->frame_sent;

    link->frame_sent +=
        write_some(link, link->frame->data + before, link->frame->size - before, now);
    /* Heartbeats wait behind a long frame, but a full socket drains only if the daemon is alive. */
    if (before > 0 && link->frame_sent > before)
        mark_alive(link, now);
    if (link->frame_sent == link->frame->size)
        link->frame = NULL;
}

bool rdzv_link_flush(struct rdzv_link *link, uint64_t now)
{
    struct rdzv_buffer *output = &link->output;

    if (!link->transport.established)
        return false;
    if (output->failed) {
        /* Memory ran out, so the stream would have a gap. A new connection resends everything. */
        rdzv_transport_shut_down(&link->transport);
        return false;
    }
    if (link->frame)
        flush_frame(link, now);
    if (link->frame)
        return false;
    if (output->size > 0)
        rdzv_buffer_consume(output, write_some(link, output->data, output->size, now));
    if (output->size > 0)
        return false;
    rdzv_buffer_free(output);
    return true;
}

/* Zero-copy receive: a long body is read straight into the memory that the caller will be given. */
static enum rdzv_status read_into_body(struct rdzv_link *link, size_t *received)
{
    struct rdzv_buffer *body = &link->body;
    size_t room = MIN(link->body_missing, body->capacity - body->size);
    enum rdzv_status status =
        rdzv_transport_read(&link->transport, body->data + body->size, room, received);

    body->size += *received;
    link->body_missing -= *received;
    return status;
}

static enum rdzv_status read_into_input(struct rdzv_link *link, size_t *received)
{
    size_t kept = link->input_end - link->input_start;

    memmove(link->input, link->input + link->input_start, kept);
    enum rdzv_status status = rdzv_transport_read(&link->transport, link->input + kept,
                                                  sizeof(link->input) - kept, received);
    link->input_start = 0;
    link->input_end = kept + *received;
    return status;
}

enum rdzv_status rdzv_link_read(struct rdzv_link *link, short events, uint64_t now)
{
    enum rdzv_status status;
    size_t received;

    if (!link->transport.established)
        return rdzv_transport_establish(&link->transport);
    if (events == POLLOUT)
        return RDZV_OK;

    if (link->body_missing >= RDZV_LINK_INPUT_SIZE &&
        rdzv_buffer_reserve(&link->body, RDZV_LINK_INPUT_SIZE))
        status = read_into_body(link, &received);
    else
        status = read_into_input(link, &received);
    if (received > 0)
        mark_alive(link, now);
    return status;
}

static enum rdzv_status parse_greeting(struct rdzv_link *link)
{
    size_t size = link->input_end;

    if (memcmp(link->input, RDZV_DAEMON_MAGIC, MIN(size, RDZV_MAGIC_SIZE)) != 0)
        return rdzv_fail(RDZV_ERR_PROTOCOL,
                         "not an rdzv daemon: it said \"%s\"; check the address and the port",
                         RDZV_ESCAPED(rdzv_mem(link->input, MIN(size, FOREIGN_BYTES_SHOWN))));
    if (size < RDZV_GREETING_SIZE)
        return RDZV_OK;

    unsigned version = rdzv_load_u16(link->input + RDZV_MAGIC_SIZE);
    if (version < RDZV_PROTOCOL_VERSION)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED,
                         "the daemon is of an older release: it speaks protocol version %u, and "
                         "this client needs %d; upgrade the daemon first",
                         version, RDZV_PROTOCOL_VERSION);
    if (version > RDZV_PROTOCOL_VERSION)
        return rdzv_fail(RDZV_ERR_PROTOCOL, "the daemon speaks protocol version %u, and we %d",
                         version, RDZV_PROTOCOL_VERSION);
    link->input_start = RDZV_GREETING_SIZE;
    link->greeted = true;
    return RDZV_OK;
}

static enum rdzv_status parse_header(struct rdzv_link *link)
{
    const uint8_t *header = link->input + link->input_start;
    uint32_t size = rdzv_load_u32(header);

    rdzv_wire_reply_decode(header, RDZV_REPLY_HEADER_SIZE, &link->reply);

    bool holds_values =
        link->welcomed && link->reply.status == RDZV_OK &&
        (link->reply.kind == RDZV_REPLY_ANSWER || link->reply.kind == RDZV_REPLY_SHARE);
    if (size < RDZV_REPLY_HEADER_SIZE || (size > SHORT_REPLY_MAX && !holds_values))
        return rdzv_fail(RDZV_ERR_PROTOCOL, "not an rdzv daemon: it announced a reply of %u bytes",
                         size);
    link->input_start += RDZV_REPLY_HEADER_SIZE;
    link->in_body = true;
    link->body_missing = size - RDZV_REPLY_HEADER_SIZE;
    rdzv_buffer_free(&link->body);
    if (link->body_missing > 0)
        rdzv_buffer_reserve(&link->body, MIN(link->body_missing + 1, BODY_STEP));
    return RDZV_OK;
}

/* A body for which memory ran out has been skipped, so that only its own request fails. */
static void finish_body(struct rdzv_link *link)
{
    struct rdzv_buffer *body = &link->body;

    link->in_body = false;
    if (body->size > 0 && rdzv_buffer_reserve(body, 1))
        body->data[body->size] = '\0';
    if (body->failed) {
        link->reply.status = RDZV_ERR_NOMEM;
        link->reply.body = rdzv_str("out of memory for the daemon's answer");
    } else {
        link->reply.body = body->size > 0 ? rdzv_mem(body->data, body->size) : rdzv_str("");
    }
}

enum rdzv_status rdzv_link_next(struct rdzv_link *link, const struct rdzv_wire_reply **out)
{
    enum rdzv_status status = RDZV_OK;

    *out = NULL;
    if (!link->greeted)
        status = parse_greeting(link);
    if (link->greeted && !link->in_body &&
        link->input_end - link->input_start >= RDZV_REPLY_HEADER_SIZE)
        status = parse_header(link);
    if (!link->in_body)
        return status;

    size_t size = MIN(link->body_missing, link->input_end - link->input_start);
    rdzv_buffer_append(&link->body, link->input + link->input_start, size);
    link->input_start += size;
    link->body_missing -= size;
    if (link->body_missing == 0) {
        finish_body(link);
        *out = &link->reply;
    }
    return RDZV_OK;
}

struct rdzv_value rdzv_link_take_body(struct rdzv_link *link)
{
    struct rdzv_value body = {(char *)link->body.data, link->body.size};

    link->body = (struct rdzv_buffer){0};
    return body;
}
