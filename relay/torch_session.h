/* SPDX-License-Identifier: MIT */
/*
 * The session that the relay holds with the daemon for one of PyTorch's connections. PyTorch's
 * requests and answers travel in it unchanged, and each request applies exactly once.
 */
#pragma once

#include "common/torch_wire.h"
#include "relay/relay.h"

struct torch_session {
    struct stream stream;
    struct evbuffer *answers; /* Whole answers, for PyTorch. The owner drains it. */
    struct torch_limits limits;

    /* For the hello. The owner sets the first three, before torch_session_start(). */
    char job[RDZV_NAME_MAX + 1];
    char host[RDZV_LABEL_MAX + 1];
    uint32_t pid;
    uint8_t client_id[RDZV_CLIENT_ID_SIZE];
    uint64_t attempts;
    uint64_t instance; /* 0 until the first welcome. */
    uint64_t ack;

    enum {
        SESSION_UNSTARTED,
        SESSION_DISCONNECTED, /* Until retry_at. */
        SESSION_CONNECTING,
        SESSION_RESUMING, /* It receives the answers that the daemon has kept. */
        SESSION_CONNECTED,
        SESSION_ENDED,
    } state;
    uint64_t retry_at;
    uint32_t kept_answers; /* Those that have yet to come. */

    TAILQ_HEAD(, torch_request) unanswered; /* Oldest first. */
    struct torch_request *next_to_send;     /* NULL if all are sent. */
    size_t next_offset;
    size_t unanswered_bytes;
    uint64_t last_number;
    uint64_t awaited_id;  /* Of the request that PyTorch is blocked in with no timeout; or 0. */
    uint64_t progress_at; /* When a request or an answer last came. */
    uint64_t heartbeat_at;
    bool is_ending;
};

/** False if out of memory. Call torch_session_finish() whatever the result. */
bool torch_session_init(struct torch_session *session, struct relay *relay,
                        event_callback_fn on_change, void *context);
void torch_session_finish(struct torch_session *session);

enum rdzv_status torch_session_start(struct torch_session *session);

/** Whether the session has its limits, and can take another request. */
bool torch_session_accepts(const struct torch_session *session);

/** Queue a copy of one whole request. */
enum rdzv_status torch_session_submit(struct torch_session *session, struct rdzv_bytes request);

/** PyTorch has gone. The state becomes SESSION_ENDED once the daemon has run all its requests. */
enum rdzv_status torch_session_end(struct torch_session *session);

/** Whether the daemon has yet to confirm a write that PyTorch takes for done. */
bool torch_session_may_lose_writes(const struct torch_session *session);

/** Take the daemon's answers, and notice a break. A failure is final. */
enum rdzv_status torch_session_receive(struct torch_session *session);

/**
 * Reconnect if that is due, and send what fits.
 * @param due_at Receives when to call again at the latest.
 */
enum rdzv_status torch_session_send(struct torch_session *session, uint64_t *due_at);
