/* SPDX-License-Identifier: MIT */
/*
 * A request stays queued until it is answered. After a break the daemon first sends the answers
 * that it has kept, which are those of the writes that it has applied. All that is still queued
 * then is sent again. That keeps the order, because nothing follows a read until it is answered.
 */
#include "relay/torch_session.h"

#include <stdlib.h>

#include "client/pending.h"
#include "common/clock.h"
#include "common/io.h"

enum {
    /* PyTorch cannot start again with a new client, so a session must outlast a suspended job. */
    PEER_TIMEOUT_MS = 24 * 60 * 60 * 1000,
    HEARTBEAT_MS = PEER_TIMEOUT_MS / 24,
    REOPEN_DELAY_MS = 100,
    FLAGS_OFFSET = 6,
    HEARTBEAT_ID = 0,
    BYE_ID = 1,
};

struct torch_request {
    TAILQ_ENTRY(torch_request) in_session;
    uint64_t id;
    bool is_muted; /* PyTorch no longer expects its answer. */
    struct rdzv_buffer frame;
};

static bool is_wait(uint64_t id)
{
    return torch_opcode_of(id) == TORCH_WAIT || torch_opcode_of(id) == TORCH_BARRIER;
}

static bool has_no_answer(unsigned opcode)
{
    return opcode == TORCH_SET || opcode == TORCH_APPEND || opcode == TORCH_MULTI_SET ||
           opcode == TORCH_QUEUE_PUSH;
}

static enum rdzv_status enqueue(struct torch_session *session, uint64_t id,
                                const struct rdzv_wire_request *frame)
{
    struct torch_request *request = calloc(1, sizeof(*request));

    if (request)
        rdzv_wire_request_encode(&request->frame, frame);
    if (!request || request->frame.failed) {
        if (request)
            rdzv_buffer_free(&request->frame);
        free(request);
        return rdzv_fail_nomem("a request");
    }
    request->id = id;
    TAILQ_INSERT_TAIL(&session->unanswered, request, in_session);
    session->unanswered_bytes += request->frame.size;
    if (session->state == SESSION_CONNECTED && !session->next_to_send)
        session->next_to_send = request;
    return RDZV_OK;
}

static void dequeue(struct torch_session *session, struct torch_request *request)
{
    TAILQ_REMOVE(&session->unanswered, request, in_session);
    session->unanswered_bytes -= request->frame.size;
    rdzv_buffer_free(&request->frame);
    free(request);
}

bool torch_session_accepts(const struct torch_session *session)
{
    return session->instance != 0 && session->awaited_id == 0 && !session->is_ending &&
           session->unanswered_bytes < RDZV_STREAM_WINDOW;
}

/* PyTorch awaits this answer with no timeout, so otherwise no wait would end in an outage. */
static enum rdzv_status answer_cancel(struct torch_session *session)
{
    struct torch_request *request;

    TAILQ_FOREACH (request, &session->unanswered, in_session)
        request->is_muted |=
            is_wait(request->id) || torch_opcode_of(request->id) == TORCH_CANCEL_WAIT;
    if (evbuffer_add(session->answers, &(uint8_t){TORCH_CANCELLED_BYTE}, 1) != 0)
        return rdzv_fail_nomem("an answer");
    return RDZV_OK;
}

enum rdzv_status torch_session_submit(struct torch_session *session, struct rdzv_bytes request)
{
    uint8_t opcode = *(const uint8_t *)request.data;
    uint64_t id = ++session->last_number << TORCH_OPCODE_BITS | opcode;
    enum rdzv_status status = enqueue(
        session, id, &(struct rdzv_wire_request){.op = RDZV_OP_TORCH, .id = id, .value = request});

    session->progress_at = rdzv_now_ms();
    if (status == RDZV_OK && opcode == TORCH_CANCEL_WAIT)
        return answer_cancel(session);
    if (!has_no_answer(opcode) && !is_wait(id))
        session->awaited_id = id;
    return status;
}

enum rdzv_status torch_session_end(struct torch_session *session)
{
    session->is_ending = true;
    session->progress_at = rdzv_now_ms();
    return enqueue(session, BYE_ID, &(struct rdzv_wire_request){.op = RDZV_OP_BYE});
}

bool torch_session_may_lose_writes(const struct torch_session *session)
{
    const struct torch_request *request;

    TAILQ_FOREACH (request, &session->unanswered, in_session) {
        if (request->id > BYE_ID && has_no_answer(torch_opcode_of(request->id)))
            return true;
    }
    return false;
}

static void resend_when_ready(struct torch_session *session)
{
    session->state = session->kept_answers > 0 ? SESSION_RESUMING : SESSION_CONNECTED;
    if (session->state == SESSION_CONNECTED)
        session->next_to_send = TAILQ_FIRST(&session->unanswered);
}

static enum rdzv_status accept_welcome(struct torch_session *session, struct rdzv_bytes body)
{
    struct rdzv_welcome welcome;

    if (!rdzv_welcome_decode(body, &welcome) || welcome.instance == 0 ||
        !torch_limits_decode(body, &welcome, &session->limits))
        return rdzv_fail(RDZV_ERR_PROTOCOL, "the daemon sent no welcome");
    session->instance = welcome.instance;
    session->kept_answers = welcome.held.count;
    resend_when_ready(session);
    return RDZV_OK;
}

/* Finds a request that has been sent. A wait or a cancel has replaced the waits before it. */
static struct torch_request *find_answered(struct torch_session *session, uint64_t id)
{
    bool replaces_waits = is_wait(id) || torch_opcode_of(id) == TORCH_CANCEL_WAIT;
    struct torch_request *next;

    for (struct torch_request *request = TAILQ_FIRST(&session->unanswered);
         request && request != session->next_to_send; request = next) {
        next = TAILQ_NEXT(request, in_session);
        if (request->id == id)
            return request;
        if (replaces_waits && is_wait(request->id) && request->id < id)
            dequeue(session, request);
    }
    return NULL;
}

/* Moves the answer's body out of the stream, unless nobody wants it. */
static enum rdzv_status accept_answer(struct torch_session *session, uint64_t id, size_t size)
{
    struct torch_request *request = find_answered(session, id);

    if (!request)
        return rdzv_fail(RDZV_ERR_PROTOCOL, "the daemon answered a request that it was not sent");
    if (!request->is_muted &&
        evbuffer_remove_buffer(session->stream.input, session->answers, size) != (int)size)
        return rdzv_fail_nomem("an answer");
    if (id == session->awaited_id)
        session->awaited_id = 0;
    /* An arrival at a barrier that has been counted is only a wait from now on. */
    if (torch_opcode_of(id) == TORCH_BARRIER && size == 0)
        rdzv_store_u16(request->frame.data + FLAGS_OFFSET, RDZV_FLAG_COUNTED);
    else
        dequeue(session, request);
    if (session->state == SESSION_RESUMING) {
        session->kept_answers--;
        resend_when_ready(session);
    }
    return RDZV_OK;
}

/* A session that is unknown after a break has ended, if its BYE may have got through. */
static enum rdzv_status accept_refusal(struct torch_session *session,
                                       const struct rdzv_wire_reply *reply)
{
    struct rdzv_failure failure;

    rdzv_failure_from_reply(&failure, reply);
    if (!session->is_ending ||
        (failure.status != RDZV_ERR_EXPIRED && failure.status != RDZV_ERR_ABORTED))
        return rdzv_fail(failure.status, "%s", failure.message);
    session->state = SESSION_ENDED;
    return RDZV_OK;
}

/* The header has been drained. The caller drains what this leaves of the body. */
static enum rdzv_status accept_frame(struct torch_session *session, struct rdzv_wire_reply *reply)
{
    session->ack = MAX(session->ack, reply->serial);
    session->progress_at = rdzv_now_ms();
    if (reply->status == RDZV_OK && session->state != SESSION_CONNECTING)
        return reply->kind <= RDZV_REPLY_HEARTBEAT
                   ? accept_answer(session, reply->id, reply->body.size)
                   : RDZV_OK;

    reply->body.data = reply->body.size > 0 ? (void *)evbuffer_pullup(session->stream.input,
                                                                      (ev_ssize_t)reply->body.size)
                                            : "";
    if (!reply->body.data)
        return rdzv_fail_nomem("an answer");
    return reply->status == RDZV_OK ? accept_welcome(session, reply->body)
                                    : accept_refusal(session, reply);
}

/* PyTorch gets only whole answers, since the rest of one may be lost in a break. */
static enum rdzv_status accept_frames(struct torch_session *session)
{
    struct evbuffer *input = session->stream.input;
    uint8_t header[RDZV_REPLY_HEADER_SIZE];
    struct rdzv_wire_reply reply;
    enum rdzv_status status = RDZV_OK;

    while (status == RDZV_OK && session->state != SESSION_ENDED &&
           evbuffer_copyout(input, header, sizeof(header)) == sizeof(header)) {
        size_t size = rdzv_load_u32(header);

        if (size < sizeof(header) || size > INT_MAX)
            return rdzv_fail(RDZV_ERR_PROTOCOL, "the daemon announced a reply of %zu bytes", size);
        if (evbuffer_get_length(input) < size)
            break;

        size_t following = evbuffer_get_length(input) - size;
        rdzv_wire_reply_decode(header, size, &reply);
        evbuffer_drain(input, sizeof(header));
        status = accept_frame(session, &reply);
        evbuffer_drain(input, evbuffer_get_length(input) - following);
    }
    /* Memory is bounded all the same: no request is taken while PyTorch leaves answers unread. */
    stream_credit(&session->stream, 0);
    return status;
}

static enum rdzv_status accept_break(struct torch_session *session)
{
    const struct stream *stream = &session->stream;
    const struct upstream *upstream = &stream->mux->upstream;
    enum rdzv_status failure = upstream->failure.status;
    bool has_sent_all = session->state == SESSION_CONNECTED && !session->next_to_send;

    if (stream->state == STREAM_UNCONNECTED && failure != RDZV_ERR_UNREACHABLE &&
        failure != RDZV_ERR_LIMIT && failure != RDZV_ERR_NOMEM)
        return rdzv_fail(failure, "connect to %s: %s", upstream->config->endpoint,
                         upstream->failure.message);
    session->state = stream->state == STREAM_CLOSED && session->is_ending && has_sent_all
                         ? SESSION_ENDED
                         : SESSION_DISCONNECTED;
    /* The upstream has a back-off of its own. */
    session->retry_at = stream->state == STREAM_CLOSED ? rdzv_now_ms() + REOPEN_DELAY_MS : 0;
    session->next_to_send = NULL;
    session->next_offset = 0;
    evbuffer_drain(stream->input, SIZE_MAX);
    return RDZV_OK;
}

static bool has_stream(const struct torch_session *session)
{
    return session->state >= SESSION_CONNECTING && session->state != SESSION_ENDED;
}

enum rdzv_status torch_session_receive(struct torch_session *session)
{
    enum rdzv_status status = has_stream(session) ? accept_frames(session) : RDZV_OK;

    if (status == RDZV_OK && has_stream(session) && session->stream.state > STREAM_OPEN)
        status = accept_break(session);
    return status;
}

static enum rdzv_status reconnect(struct torch_session *session)
{
    const struct rdzv_hello hello = {
        .client_id = {session->client_id, sizeof(session->client_id)},
        .connection = ++session->attempts,
        .instance = session->instance,
        .peer_timeout_ms = PEER_TIMEOUT_MS,
        .job = rdzv_str(session->job),
        .host = rdzv_str(session->host),
        .pid = session->pid,
    };
    struct rdzv_buffer frame = {0};

    rdzv_wire_request_encode(&frame, &(struct rdzv_wire_request){.op = RDZV_OP_HELLO,
                                                                 .flags = RDZV_FLAG_TORCH,
                                                                 .ack = session->ack,
                                                                 .hello = hello});
    if (frame.failed) {
        rdzv_buffer_free(&frame);
        return rdzv_fail_nomem("a hello");
    }
    session->state = SESSION_CONNECTING;
    stream_connect(&session->stream, &frame);
    return RDZV_OK;
}

static void send_queued(struct torch_session *session)
{
    size_t room;

    while (session->next_to_send && (room = stream_room(&session->stream)) > 0) {
        const struct rdzv_buffer *frame = &session->next_to_send->frame;
        size_t size = MIN(room, frame->size - session->next_offset);

        if (session->next_offset == 0)
            rdzv_wire_request_refresh(frame->data, session->ack, 0);
        stream_write(&session->stream, rdzv_mem(frame->data + session->next_offset, size), 0);
        session->next_offset += size;
        if (session->next_offset == frame->size) {
            session->next_to_send = TAILQ_NEXT(session->next_to_send, in_session);
            session->next_offset = 0;
        }
    }
}

enum rdzv_status torch_session_send(struct torch_session *session, uint64_t *due_at)
{
    uint64_t now = rdzv_now_ms();
    enum rdzv_status status = RDZV_OK;

    if (session->state == SESSION_DISCONNECTED && now >= session->retry_at)
        status = reconnect(session);
    if (now >= session->heartbeat_at) {
        session->heartbeat_at = now + HEARTBEAT_MS;
        if (session->state == SESSION_CONNECTED && !session->is_ending)
            status = enqueue(session, HEARTBEAT_ID,
                             &(struct rdzv_wire_request){.op = RDZV_OP_HEARTBEAT});
    }
    send_queued(session);
    *due_at = session->state == SESSION_DISCONNECTED ? session->retry_at : session->heartbeat_at;
    return status;
}

enum rdzv_status torch_session_start(struct torch_session *session)
{
    if (!rdzv_random_bytes(session->client_id, sizeof(session->client_id)))
        return rdzv_fail_errno("draw its random ID");
    session->state = SESSION_DISCONNECTED;
    session->progress_at = rdzv_now_ms();
    return RDZV_OK;
}

bool torch_session_init(struct torch_session *session, struct relay *relay,
                        event_callback_fn on_change, void *context)
{
    *session = (struct torch_session){.answers = evbuffer_new()};
    TAILQ_INIT(&session->unanswered);
    return stream_init(&session->stream, &relay->mux, on_change, context) && session->answers;
}

void torch_session_finish(struct torch_session *session)
{
    struct torch_request *next;

    for (struct torch_request *each = TAILQ_FIRST(&session->unanswered); each; each = next) {
        next = TAILQ_NEXT(each, in_session);
        dequeue(session, each);
    }
    stream_finish(&session->stream);
    if (session->answers)
        evbuffer_free(session->answers);
}
